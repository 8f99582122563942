"""Sets a new worker up as its `runtime_env` says."""

from __future__ import annotations

import functools
import importlib
import io
import itertools
import json
import os
import pickle
import pkgutil
import re
import shlex
import shutil
import sys
import time
import traceback
import zipfile
from pathlib import Path
from typing import Any, NoReturn

from tinyray._core_worker.core_worker import CoreWorker
from tinyray._model.environments import (
    CHUNK_BYTES,
    FILE_SCHEME,
    HOOK,
    INSTALL_MARGIN_SECONDS,
    INSTALLERS,
    PACKAGE_SCHEME,
    READ_AT_START,
    Environment,
)
from tinyray._model.specs import WorkerBoot
from tinyray._process import syscalls
from tinyray._wire import messages as m
from tinyray._wire.codec import encode
from tinyray._worker import warm
from tinyray._worker.cache import Cache
from tinyray.exceptions import RuntimeEnvSetupError

_RESTART_SCRIPT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "restart.py")
# An entry of `sys.path` that holds the standard library or installed packages.
_INSTALLED = re.compile(r".*/(python3[\d.t]*(zip)?|lib-dynload|(site|dist)-packages)")


def set_variables(environment: Environment) -> None:
    """`$NAME` and `${NAME}` are filled in, and `${NAME}` is empty if that is unset."""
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


def set_up_or_exit(core: CoreWorker, boot: WorkerBoot, shared_fd: int | None, scratch: str) -> None:
    """`shared_fd` is None if this process has already started again as a new interpreter."""
    try:
        _set_up(core, boot, shared_fd, scratch)
    except BaseException as error:
        reason = str(error) if isinstance(error, RuntimeEnvSetupError) else traceback.format_exc()
        core.loop.run(
            core.directory.tell_node, core.me.node.ref, m.ReportFailedSetup(core.me.peer.id, reason)
        )
        os._exit(1)


def _set_up(core: CoreWorker, boot: WorkerBoot, shared_fd: int | None, scratch: str) -> None:
    assert boot.job.environment is not None
    deadline = time.monotonic() + boot.job.environment.setup_seconds - INSTALL_MARGIN_SECONDS
    fields = json.loads(boot.job.environment.text)
    working_dir = [fields["working_dir"]] if "working_dir" in fields else []
    places = [_unpacked(core, uri, scratch) for uri in (*working_dir, *fields.get("py_modules", ()))]
    if shared_fd is not None and _needs_new_interpreter(fields, places):
        directory = places[0] if working_dir else os.path.realpath(os.curdir)
        packages = _install(fields, directory, scratch, boot.job.origin, deadline)
        os.chdir(directory)
        _start_again(fields.get("py_executable"), packages, boot, shared_fd, scratch)
    if working_dir:
        os.chdir(places[0])
    if places:
        sys.path[:0] = places
        os.environ["PYTHONPATH"] = ":".join(filter(None, (*places, os.environ.get("PYTHONPATH"))))
        importlib.invalidate_caches()
    for module in fields.get("preload_modules", ()):
        importlib.import_module(module)
    if hook := fields.get(HOOK):
        if hook.startswith(PACKAGE_SCHEME):
            pickle.loads(_fetch(core, hook))()
        else:
            pkgutil.resolve_name(hook)()


def _fetch(core: CoreWorker, uri: str) -> bytes:
    if uri.startswith(FILE_SCHEME):
        return Path(uri.removeprefix(FILE_SCHEME)).read_bytes()
    chunks = []
    for index in itertools.count():
        chunk = core.request(m.GetChunk(uri, index))
        if chunk is None:
            raise FileNotFoundError(
                f"the cluster has no package {uri}: it goes with the job that uploaded it"
            )
        chunks.append(chunk)
        if len(chunk) < CHUNK_BYTES:
            break
    return b"".join(chunks)


def _unpacked(core: CoreWorker, uri: str, scratch: str) -> str:
    """A job's workers on a node share one copy."""
    place = Cache(scratch, "uploads").get(f"{core.me.job.origin}{uri}", functools.partial(_unpack, core, uri))
    return str(place)


def _unpack(core: CoreWorker, uri: str, place: Path) -> None:
    place.mkdir()
    with zipfile.ZipFile(io.BytesIO(_fetch(core, uri))) as archive:
        for entry in archive.infolist():
            path = archive.extract(entry, place)
            if entry.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)
    tops = [path for path in place.iterdir() if path.name != "__MACOSX"]
    if uri.startswith(FILE_SCHEME) and uri.endswith(".zip") and len(tops) == 1 and tops[0].is_dir():
        top = tops[0].rename(place.with_name(f"top-{os.getpid()}"))
        shutil.rmtree(place)
        top.rename(place)


def _needs_new_interpreter(fields: dict[str, Any], places: list[str]) -> bool:
    if fields.keys() & {*INSTALLERS, "py_executable"}:
        return True
    return any(map(READ_AT_START.fullmatch, fields.get("env_vars", ()))) or warm.is_hidden_by(places)


def _install(
    fields: dict[str, Any], directory: str, scratch: str, job_id: str, deadline: float
) -> Path | None:
    """Activate the environment, and return its site-packages."""
    for field in fields.keys() & INSTALLERS:
        from tinyray._worker.installing import Installation, site_packages

        venv = Installation(field, fields[field], directory, deadline).environment(scratch, job_id)
        os.environ.update(VIRTUAL_ENV=str(venv), PATH=f"{venv}/bin:{os.environ.get('PATH', os.defpath)}")
        return site_packages(venv)
    return None


def _start_again(
    executable: str | None, packages: Path | None, boot: WorkerBoot, shared_fd: int, scratch: str
) -> NoReturn:
    """The process keeps its id and its parent, so it is ended as any other worker is."""
    command = shlex.split(executable) if executable else [sys.executable]
    if packages and not executable:
        command = [f"{os.environ['VIRTUAL_ENV']}/bin/python"]
    path = [entry for entry in sys.path if entry]
    if executable or packages:  # its own libraries come after the job's folders, and before the node's
        place = next((index for index, entry in enumerate(path) if _INSTALLED.fullmatch(entry)), 0)
        path[place:place] = [str(packages), ""] if executable and packages else [""]
    os.write(boot_fd := syscalls.memfd_create("tinyray-boot"), encode(boot))
    for fd in (shared_fd, boot_fd):
        os.set_inheritable(fd, True)
    version = "{}.{}".format(*sys.version_info)
    try:
        os.execvp(command[0], [*command, _RESTART_SCRIPT, version, f"{shared_fd},{boot_fd}", scratch, *path])
    except OSError as error:
        raise RuntimeEnvSetupError(
            f"cannot run {command[0]!r} as a worker's Python: {error.strerror}"
        ) from None
