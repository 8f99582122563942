"""Measures a worker's lines for pytest-cov. Only a worker whose job asks for it imports this."""

from __future__ import annotations

import atexit
import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

from tinyray._worker.runner import MainThread


def measure(runner: MainThread, configuration: str) -> None:
    """SIGKILL may come at any moment, so the lines are saved before anybody hears that they have run."""
    try:
        import coverage
    except ImportError:  # a runtime_env or another host may not have it
        return

    with warnings.catch_warnings(action="ignore", category=coverage.exceptions.CoverageWarning):
        measurement = coverage.Coverage(config_file=configuration, data_suffix=True)
        measurement.set_option("run:disable_warnings", _NOT_A_WORKERS_BUSINESS)
        measurement.start()
    lock = threading.Lock()

    def save() -> None:
        with lock:
            measurement.save()

    def saving_first(step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def save_and_step(*args: Any, **kwargs: Any) -> Any:
            save()
            return step(*args, **kwargs)

        return save_and_step

    for part, name in ((runner, "answer"), (runner.control, "constructed"), (runner, "_end_process")):
        setattr(part, name, saving_first(getattr(part, name)))
    atexit.register(save)


_NOT_A_WORKERS_BUSINESS = [
    "no-data-collected",
    "module-not-imported",
    "module-not-measured",
    "already-imported",
]
