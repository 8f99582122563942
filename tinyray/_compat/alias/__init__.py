"""Makes `import ray` give tinyray. All that imitates Ray's private names and quirks lives in this package."""

import os
import sys

from tinyray._core_worker import current
from tinyray._differences import process

# It holds a `ray` that turns the alias on. Workers inherit `sys.path`, and other children PYTHONPATH.
_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "on_path")


def alias_as_ray() -> None:
    """From now on `ray` and its submodules are tinyray: here, in workers and in child processes.

    Call it before `init`, and before anything imports Ray.
    """
    if not is_aliased():
        if "ray" in sys.modules:
            raise RuntimeError("Ray is imported already: call alias_as_ray() before anything imports it")
        if current.find() is not None:
            raise RuntimeError("call alias_as_ray() before init(), so that the workers have the alias too")
    install()


def is_aliased() -> bool:
    return any(type(finder).__name__ == "RayFinder" for finder in sys.meta_path)


def fill_in(name: str) -> None:
    """Turn the stub in `on_path` into the alias's `ray`: in place, since a lazy importer may hold it."""
    from tinyray._compat.alias.importer import RayFinder

    install()
    RayFinder(_FOLDER).exec_module(sys.modules[name])


def install() -> None:
    from tinyray._compat.alias.differences import FROM_RAY
    from tinyray._compat.alias.importer import RayFinder

    if _FOLDER not in sys.path:
        sys.path.insert(0, _FOLDER)
    inherited = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
    if _FOLDER not in inherited:
        os.environ["PYTHONPATH"] = os.pathsep.join([_FOLDER, *inherited])
    if not is_aliased():
        sys.meta_path.insert(0, RayFinder(os.path.join(_FOLDER, "ray")))
        process.differences = FROM_RAY
