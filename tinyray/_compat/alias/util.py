"""The helpers in `ray.util` that tinyray has no need of itself."""

from __future__ import annotations

import os
import time

__all__ = [
    *("disable_log_once_globally", "enable_periodic_logging", "get_node_instance_id"),
    *("log_once", "reset_log_once"),
]

_PERIOD_SECONDS = 60

_logged: dict[str, float] = {}
_settings: set[str] = set()


def log_once(key: str) -> bool:
    """True the first time that it sees a key, and with periodic logging once a minute."""
    is_due = "periodic" in _settings and time.monotonic() - _logged.get(key, 0) > _PERIOD_SECONDS
    if "disabled" in _settings or (key in _logged and not is_due):
        return False
    _logged[key] = time.monotonic()
    return True


def disable_log_once_globally() -> None:
    _settings.add("disabled")


def enable_periodic_logging() -> None:
    _settings.add("periodic")


def reset_log_once(key: str) -> None:
    _logged.pop(key, None)


def get_node_instance_id() -> str:
    return os.environ.get("RAY_CLOUD_INSTANCE_ID", "")
