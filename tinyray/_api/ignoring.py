"""Which files an upload leaves out. Git itself says what git ignores."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tinyray.exceptions import RuntimeEnvSetupError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_NEVER_WANTED = (".git", ".venv", "venv", "__pycache__")
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")  # as set in a hook
_STATUS = "status --porcelain -z --ignored=matching --untracked-files=all --ignore-submodules --no-renames"
_GIT_SECONDS = 120


class _Specs(NamedTuple):
    for_files: GitIgnoreSpec
    for_directories: GitIgnoreSpec


_Patterns = tuple[tuple[Path, _Specs], ...]  # each holds below its directory; the deepest is first


class Ignoring(NamedTuple):
    """The rules for the entries of one directory."""

    excludes: _Patterns
    from_files: _Patterns = ()
    by_git: frozenset[Path] | None = None

    @classmethod
    def at_top(cls, top: Path, excludes: list[str], *, with_repository: bool) -> Ignoring:
        """`with_repository` takes in the rules of a repository that lies around `top`."""
        rules = cls(((top, _compile(excludes)),) if excludes else ())
        return rules._with_repository(top) if with_repository else rules

    def inside(self, directory: Path) -> Ignoring:
        rules, files = self, [".rayignore"]
        if directory.is_symlink() or (directory / ".git").exists():  # git does not look into these
            rules = rules._with_repository(directory)
        if rules.by_git is None and _uses_gitignore() and (directory / ".gitignore").is_file():
            if shutil.which("git"):
                rules = rules._replace(by_git=_ask_git(directory, directory.resolve()))
            else:
                files.insert(0, ".gitignore")
        lines = [line for name in files for line in _lines(directory / name)]
        return (
            rules._replace(from_files=((directory, _compile(lines)), *rules.from_files)) if lines else rules
        )

    def leaves_out(self, path: Path) -> bool:
        if path.name in _NEVER_WANTED or path in (self.by_git or ()):
            return True
        return _matches(self.excludes, path) or _matches(self.from_files, path)

    def _with_repository(self, directory: Path) -> Ignoring:
        real = directory.resolve()
        top = next((place for place in (real, *real.parents) if (place / ".git").exists()), None)
        if top is None or not _uses_gitignore():
            return self._replace(by_git=None)
        if shutil.which("git"):
            return self._replace(by_git=_ask_git(directory, top))
        above = [place for place in real.parents if place.is_relative_to(top)]
        if any((place / ".gitignore").is_file() for place in above):
            raise RuntimeEnvSetupError(
                f"{directory} is in the repository at {top}, and git is needed to learn what that ignores: "
                "install git, or set RAY_RUNTIME_ENV_IGNORE_GITIGNORE=1 and use excludes"
            )
        return self


def _uses_gitignore() -> bool:
    return os.environ.get("RAY_RUNTIME_ENV_IGNORE_GITIGNORE") != "1"


def _ask_git(directory: Path, top: Path) -> frozenset[Path] | None:
    """None if the directory as a whole is ignored: it was asked for by name, so that rule is not meant."""
    real = directory.resolve()
    answer = _git(real, *_STATUS.split(), ".") if (top / ".git").exists() else None
    if answer is None or answer.returncode:  # no repository, or one that git will not open, as another user's
        with tempfile.TemporaryDirectory() as empty:
            _git(top, "init", "--bare", "--template=", empty)
            os.symlink(top / ".git/info", f"{empty}/info")
            answer = _git(real, f"--git-dir={empty}", f"--work-tree={top}", *_STATUS.split(), ".")
    if answer.returncode:
        raise RuntimeEnvSetupError(f"git cannot say what it ignores in {real}: {os.fsdecode(answer.stderr)}")
    ignored = [top / line[3:] for line in os.fsdecode(answer.stdout).split("\0") if line.startswith("!! ")]
    if any(map(real.is_relative_to, ignored)):
        return None
    return frozenset(directory / path.relative_to(real) for path in ignored if path.is_relative_to(real))


def _git(directory: Path, *words: str) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *words],
            cwd=directory,
            env={name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise RuntimeEnvSetupError(f"git did not answer within {_GIT_SECONDS} s in {directory}") from None


def _lines(path: Path) -> list[str]:
    return path.read_text("utf-8-sig", errors="replace").split("\n") if path.is_file() else []


def _compile(lines: Iterable[str]) -> _Specs:
    try:
        from pathspec import GitIgnoreSpec
    except ImportError:
        raise RuntimeEnvSetupError(
            "excludes and .rayignore files, and without git .gitignore files, need pathspec: "
            "in the checkout, pip install '.[excludes]'"
        ) from None
    # To git, a line that ends in a backslash matches nothing.
    valid = [line for line in lines if not line.replace("\\\\", "").endswith("\\")]
    # The walk judges each directory by itself, so no pattern has to reach through one.
    return _Specs(
        GitIgnoreSpec.from_lines(line for line in valid if not line.rstrip().endswith("/")),
        GitIgnoreSpec.from_lines(line.rstrip().removesuffix("/") for line in valid),
    )


def _matches(patterns: _Patterns, path: Path) -> bool:
    for top, specs in patterns:
        spec = specs.for_directories if path.is_dir() else specs.for_files
        if (verdict := spec.check_file(path.relative_to(top)).include) is not None:
            return verdict
    return False
