"""Settings for a whole job."""

from tinyray._api.runtime_env import JobConfig

__all__ = ["JobConfig"]
