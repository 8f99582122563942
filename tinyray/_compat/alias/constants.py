"""The values from `ray_constants` that libraries read."""

from tinyray._compat.alias.utils import env_bool, env_float, env_integer

ID_SIZE = 28
DEFAULT_PORT = 6379
DEFAULT_DASHBOARD_IP = "127.0.0.1"
DEFAULT_DASHBOARD_PORT = 8265
DEFAULT_TASK_MAX_RETRIES = 3
DEFAULT_MAX_CONCURRENCY_ASYNC = 1000
DEFAULT_OBJECT_STORE_MEMORY_PROPORTION = 0.3
DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES = 200 * 10**9
OBJECT_STORE_MINIMUM_MEMORY_BYTES = 75 << 20
MAC_DEGRADED_PERF_MMAP_SIZE_LIMIT = 2 << 30
MAX_RESOURCE_QUANTITY = 100e12
MIN_RESOURCE_GRANULARITY = 0.0001
REDIS_DEFAULT_USERNAME = REDIS_DEFAULT_PASSWORD = ""
RAY_ADDRESS_ENVIRONMENT_VARIABLE = "RAY_ADDRESS"
RAY_NAMESPACE_ENVIRONMENT_VARIABLE = "RAY_NAMESPACE"
NODE_ID_PREFIX = "node:"
HEAD_NODE_RESOURCE_NAME = "node:__internal_head__"
RESOURCE_CONSTRAINT_PREFIX = "accelerator_type:"
LOGGER_LEVEL = "info"
LOGGER_FORMAT = "%(asctime)s\t%(levelname)s %(filename)s:%(lineno)s -- %(message)s"

__all__ = ["env_bool", "env_float", "env_integer", *(name for name in dir() if name.isupper())]
