"""The helpers in `ray.util` that tinyray has no need of itself."""

from __future__ import annotations

import os

_logged: set[str] = set()


def log_once(key: str) -> bool:
    """True the first time that it sees a key."""
    is_new = key not in _logged
    _logged.add(key)
    return is_new


def reset_log_once(key: str) -> None:
    _logged.discard(key)


def get_node_instance_id() -> str:
    return os.environ.get("RAY_CLOUD_INSTANCE_ID", "")
