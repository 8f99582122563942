"""Packs a job's `working_dir` and `py_modules` into zip files."""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tinyray._api.ignoring import Ignoring
from tinyray._model.environments import PACKAGE_SCHEME
from tinyray.exceptions import RuntimeEnvSetupError

_MAX_BYTES = 512 << 20


def uri_of(data: bytes, suffix: str) -> str:
    return f"{PACKAGE_SCHEME}{hashlib.blake2b(data, digest_size=16).hexdigest()}{suffix}"


def path_of(module: Any) -> Any:
    if isinstance(module, ModuleType):
        places = list(getattr(module, "__path__", [getattr(module, "__file__", None)]))
        if len(places) != 1 or not places[0]:
            raise ValueError(f"py_modules cannot hold {module.__name__}: it is not one file or directory")
        return places[0]
    return os.fspath(module) if isinstance(module, os.PathLike) else module


def pack_working_dir(place: str, excludes: list[str]) -> bytes:
    path = Path(os.path.abspath(os.path.expanduser(place)))
    if path.is_dir():
        return _pack(path, path, excludes)
    if path.suffix == ".zip" and zipfile.is_zipfile(path):
        return _read(path)
    raise ValueError(f"working_dir names {place}, where there is neither a directory nor a zip file")


def pack_module(place: str, excludes: list[str]) -> bytes:
    path = Path(os.path.abspath(os.path.expanduser(place)))
    if path.is_dir() or (path.suffix == ".py" and path.is_file()):
        return _pack(path, path.parent, excludes)
    if path.suffix == ".whl" and zipfile.is_zipfile(path):
        return _read(path)
    raise ValueError(f"py_modules takes existing directories, .py files and wheels, and {place} is none")


def _read(path: Path) -> bytes:
    _check_size(path, path.stat().st_size)
    return path.read_bytes()


def _pack(path: Path, root: Path, excludes: list[str]) -> bytes:
    """Times are left out, so that equal content has an equal URI."""
    try:
        # A module needs its built files, which the repository around it ignores.
        files = list(_walk(path, Ignoring.at_top(path, excludes, with_repository=path == root), ()))
        _check_size(path, sum(file.stat().st_size for file in files))
        with io.BytesIO() as buffer:
            with zipfile.ZipFile(buffer, "w") as archive:
                for file in files:
                    if file != root:
                        entry = zipfile.ZipInfo(f"{file.relative_to(root)}{'/' * file.is_dir()}")
                        entry.external_attr = (file.stat().st_mode & 0xFFFF) << 16
                        archive.writestr(entry, b"" if file.is_dir() else file.read_bytes())
            return buffer.getvalue()
    except (OSError, UnicodeError) as error:
        raise RuntimeEnvSetupError(f"cannot pack {path}: {error}") from None


def _walk(path: Path, rules: Ignoring, above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, unless they are broken or lead back up. Sockets and pipes are skipped."""
    if path.is_file():
        yield path
    elif path.is_dir() and (real := path.resolve()) not in above:
        yield path
        rules = rules.inside(path)
        for child in sorted(path.iterdir()):
            if not rules.leaves_out(child):
                yield from _walk(child, rules, (*above, real))


def _check_size(path: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise RuntimeEnvSetupError(
            f"{path} holds {size >> 20} MiB, and a package at most {_MAX_BYTES >> 20}: "
            "leave large files out with runtime_env's excludes"
        )
