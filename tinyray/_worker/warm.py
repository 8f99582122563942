"""Loading libraries in a template, and making them a worker's own after the fork."""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

from tinyray._process import procfs

_DRAWN_SEED = 1 << 96  # numpy draws 128 bits when it is given no seed

_loaded: set[str] = set()
_unseeded: list[Any] = []
_thread_pools: list[Callable[[], object]] = []  # each starts one


def load(modules: Iterable[str]) -> None:
    before = set(sys.modules)
    for module in modules:
        importlib.import_module(module)
    _loaded.update(sys.modules.keys() - before)
    _find_random_states()
    for path in procfs.mapped_files():
        if "openblas" in os.path.basename(path) and hasattr(blas := ctypes.CDLL(path), "blas_thread_init"):
            _thread_pools.append(blas.blas_thread_init)


def _find_random_states() -> None:
    """Note the generators that the imports made. `gc` does not list older objects, which are frozen."""
    bit_generator = getattr(sys.modules.get("numpy.random"), "BitGenerator", ())
    made = gc.get_objects()
    # Python reseeds its global one after a fork, and those that name temporary files.
    namers = [value for value in made if type(value) is vars(tempfile)["_RandomNameSequence"]]
    handled = [getattr(namer, "_rng", None) for namer in (*namers, vars(tempfile)["_name_sequence"])]
    handled.append(vars(random)["_inst"])
    kinds = {kind for kind in set(map(type, made)) if issubclass(kind, (random.Random, bit_generator))}
    for value in [value for value in made if type(value) in kinds]:
        if not isinstance(value, random.Random):
            entropy = getattr(value._seed_seq, "entropy", None)
            if isinstance(entropy, int) and entropy > _DRAWN_SEED:
                _unseeded.append(value)
        elif not isinstance(value, random.SystemRandom) and value not in handled:
            raise RuntimeError("the imports made a random.Random, whose numbers all workers would share")


def after_fork() -> None:
    # OpenBLAS ends its threads for a fork. Left to start them again itself, 0.3.30 deadlocks in an LU solve.
    for start in _thread_pools:
        start()
    # Seed them anew, or all workers would draw the same numbers.
    for generator in _unseeded:
        generator.state = type(generator)().state
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def is_hidden_by(folders: Iterable[str]) -> bool:
    """Whether these hold their own copy of a module that the template has loaded."""
    names = (name.removesuffix(".py") for folder in folders for name in os.listdir(folder))
    return bool(_loaded) and not _loaded.isdisjoint(names)
