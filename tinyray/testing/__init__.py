"""The types behind `cluster.faults`. The pytest fixtures need no import: see docs/testing.md."""

import typing as _typing

if _typing.TYPE_CHECKING:
    from tinyray.testing._faults.injector import Faults
    from tinyray.testing._faults.rules import Rule

__all__ = ["Faults", "Rule"]


def __getattr__(name: str) -> object:
    """They load the whole runtime, which `tinyray.cluster_utils` must not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tinyray.testing._faults import injector

    return getattr(injector, name)
