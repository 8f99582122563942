"""The names that `_worker/runtime_env.py` still uses."""

from tinyray._core_worker.core_worker import CoreWorker as BlockingClient  # noqa: F401
