"""`explore`, and the types behind `cluster.faults`. The pytest fixtures and marks need no import."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from tinyray.testing._explore.search import ScheduleFailure, explore
    from tinyray.testing._faults.injector import Faults
    from tinyray.testing._faults.rules import Rule

__all__ = ["Faults", "Rule", "ScheduleFailure", "explore"]


def __getattr__(name: str) -> object:
    """Import them lazily: they load the whole runtime, and importing `cluster_utils` must not."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "_faults.injector" if name in ("Faults", "Rule") else "_explore.search"
    return getattr(_importlib.import_module(f"{__name__}.{home}"), name)
