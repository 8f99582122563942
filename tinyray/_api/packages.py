"""Packs a job's `working_dir` and `py_modules` into zip files."""

from __future__ import annotations

import hashlib
import io
import os
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from tinyray._model.environments import PACKAGE_SCHEME
from tinyray.exceptions import RuntimeEnvSetupError

_MAX_BYTES = 512 << 20
_NEVER_WANTED = (".git", ".venv", "venv", "__pycache__")
_IGNORE_FILES = (".gitignore", ".rayignore")

_Rules = list[tuple[Path, Callable[[str], bool]]]  # each holds below its directory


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
    raise ValueError(f"working_dir must be an existing directory or a zip file, and {place} is neither")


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
        files = list(_walk(path, [(path, _matcher(excludes))] if excludes else [], ()))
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


def _walk(path: Path, rules: _Rules, above: tuple[Path, ...]) -> Iterator[Path]:
    """Links are followed, unless they are broken or lead back up. Sockets and pipes are skipped."""
    if path.is_file():
        yield path
    elif path.is_dir() and (real := path.resolve()) not in above:
        yield path
        for ignore in filter(Path.is_file, (path / name for name in _IGNORE_FILES)):
            lines = ignore.read_text("utf-8-sig", errors="replace").splitlines()
            rules = [*rules, (path, _matcher(lines))]
        for child in sorted(path.iterdir()):
            if child.name not in _NEVER_WANTED and not any(
                matches(f"{child.relative_to(top)}{'/' * child.is_dir()}") for top, matches in rules
            ):
                yield from _walk(child, rules, (*above, real))


def _matcher(patterns: list[str]) -> Callable[[str], bool]:
    try:
        from pathspec import GitIgnoreSpec
    except ImportError:
        raise RuntimeEnvSetupError(
            "excludes and .gitignore files need pathspec: in the checkout, pip install '.[excludes]'"
        ) from None
    return GitIgnoreSpec.from_lines(patterns).match_file


def _check_size(path: Path, size: int) -> None:
    if size > _MAX_BYTES:
        raise RuntimeEnvSetupError(
            f"{path} holds {size >> 20} MiB, and a package at most {_MAX_BYTES >> 20}: "
            "leave large files out with runtime_env's excludes"
        )
