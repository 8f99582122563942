"""Sets a new worker up as its `runtime_env` says."""

from __future__ import annotations

import fcntl
import hashlib
import importlib
import io
import itertools
import json
import os
import pickle
import pkgutil
import re
import shutil
import sys
import time
import traceback
import zipfile
from pathlib import Path

from tinyray._core_worker.blocking import BlockingClient
from tinyray._model.environments import CHUNK_BYTES, FILE_SCHEME, HOOK, PACKAGE_SCHEME, Environment
from tinyray._wire import messages as m

_READ_AT_START = re.compile(r"PYTHON(?!PATH$).*|LD_.*|MALLOC_.*|GLIBC_TUNABLES|LANG|LC_.*")
_START_AGAIN = (
    "import sys; sys.path[:] = sys.argv[3:]; from tinyray._worker.main import start_again; start_again()"
)
_UNUSED_PACKAGES_KEPT = 8


def set_variables(environment: Environment) -> list[str]:
    """Return their names. `$NAME` and `${NAME}` are filled in, and `${NAME}` is empty if that is unset."""
    variables = json.loads(environment.text).get("env_vars", {})

    def fill(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return os.environ.get(name, "" if found[1] and name.upper() == name else found[0])

    os.environ.update({name: re.sub(r"\$\{(\w+)\}|\$(\w+)", fill, text) for name, text in variables.items()})
    time.tzset()
    if "PYTHONPATH" in variables:
        sys.path[:0] = filter(None, os.environ["PYTHONPATH"].split(":"))
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    return list(variables)


def exec_if_needed(names: list[str], shared_fd: int, scratch: str) -> None:
    """The loader, libc and the interpreter read some variables only when a program starts."""
    if any(map(_READ_AT_START.fullmatch, names)):
        os.set_inheritable(shared_fd, True)
        os.execv(sys.executable, [sys.executable, "-c", _START_AGAIN, str(shared_fd), scratch, *sys.path])


def set_up_or_exit(client: BlockingClient, environment: Environment, scratch: str) -> None:
    try:
        _set_up(client, environment, scratch)
    except BaseException:
        report = m.ReportFailedSetup(client.peer.id, traceback.format_exc())
        client.loop.run(client.directory.tell_node, client.node.ref, report)
        os._exit(1)


def _set_up(client: BlockingClient, environment: Environment, scratch: str) -> None:
    fields = json.loads(environment.text)
    working_dir = [fields["working_dir"]] if "working_dir" in fields else []
    places = [_unpacked(client, uri, Path(scratch)) for uri in (*working_dir, *fields.get("py_modules", ()))]
    if working_dir:
        os.chdir(places[0])
    if places:
        sys.path[:0] = places
        os.environ["PYTHONPATH"] = ":".join(filter(None, (*places, os.environ.get("PYTHONPATH"))))
        importlib.invalidate_caches()
    for module in fields.get("preload_modules", ()):
        importlib.import_module(module)
    if hook := fields.get(HOOK):
        (
            pickle.loads(_fetch(client, hook))
            if hook.startswith(PACKAGE_SCHEME)
            else pkgutil.resolve_name(hook)
        )()


def _fetch(client: BlockingClient, uri: str) -> bytes:
    if uri.startswith(FILE_SCHEME):
        return Path(uri.removeprefix(FILE_SCHEME)).read_bytes()
    chunks = []
    for index in itertools.count():
        chunk = client.request(m.GetChunk(uri, index))
        if chunk is None:
            raise FileNotFoundError(
                f"the cluster has no package {uri}: it goes with the job that uploaded it"
            )
        chunks.append(chunk)
        if len(chunk) < CHUNK_BYTES:
            break
    return b"".join(chunks)


def _unpacked(client: BlockingClient, uri: str, scratch: Path) -> str:
    """A job's workers on a node share one copy, on which each holds a shared lock until it ends."""
    scratch.mkdir(0o700, exist_ok=True)
    if (found := scratch.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
        raise PermissionError(f"{scratch} is not private to this user")
    place = scratch / hashlib.blake2b(f"{client.job.origin}{uri}".encode(), digest_size=8).hexdigest()
    turn = _lock(scratch, fcntl.LOCK_EX)
    try:
        if not place.exists():
            _drop_unused(scratch)
            _unpack(
                _fetch(client, uri),
                scratch / "partial",
                strip_top=uri.startswith(FILE_SCHEME) and uri.endswith(".zip"),
            ).rename(place)
        _lock(place, fcntl.LOCK_SH)
    finally:
        os.close(turn)
    return str(place)


def _unpack(data: bytes, place: Path, *, strip_top: bool) -> Path:
    shutil.rmtree(place, ignore_errors=True)
    place.mkdir()
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for entry in archive.infolist():
            path = archive.extract(entry, place)
            if entry.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)
    tops = [path for path in place.iterdir() if path.name != "__MACOSX"]
    return tops[0] if strip_top and len(tops) == 1 and tops[0].is_dir() else place


def _drop_unused(scratch: Path) -> None:
    for place in sorted(scratch.iterdir(), key=os.path.getmtime)[:-_UNUSED_PACKAGES_KEPT]:
        try:
            os.close(_lock(place, fcntl.LOCK_EX | fcntl.LOCK_NB))
        except BlockingIOError:
            continue
        shutil.rmtree(place, ignore_errors=True)


def _lock(directory: Path, how: int) -> int:
    fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, how)
    except OSError:
        os.close(fd)
        raise
    return fd
