"""The pickler that tinyray ships code with, under the name that Ray gives its copy."""

from pickle import PickleBuffer, PicklingError, load, loads

from cloudpickle import (
    DEFAULT_PROTOCOL,
    CloudPickler,
    Pickler,
    __version__,
    dump,
    dumps,
    register_pickle_by_value,
    unregister_pickle_by_value,
)

__all__ = [
    "DEFAULT_PROTOCOL",
    "CloudPickler",
    "PickleBuffer",
    "Pickler",
    "PicklingError",
    "__version__",
    "dump",
    "dumps",
    "load",
    "loads",
    "register_pickle_by_value",
    "unregister_pickle_by_value",
]
