"""The types behind `cluster.faults`. The pytest fixtures need no import: see docs/testing.md."""

from tinyray._api.faults.injector import Faults
from tinyray._api.faults.rules import Rule

__all__ = ["Faults", "Rule"]
