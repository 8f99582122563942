"""Ray's marks of API stability, which only document."""

from typing import Any


class RayDeprecationWarning(DeprecationWarning):
    pass


def _mark(*targets: Any, **details: Any) -> Any:
    return targets[0] if targets else _mark


PublicAPI = DeveloperAPI = Deprecated = _mark
