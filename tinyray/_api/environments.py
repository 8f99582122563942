"""From a `runtime_env` to the `Environment` that workers get: checks, inheritance, and what is uploaded."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tinyray._api import checks
from tinyray._api.runtime_env import DEFAULT_SETUP_SECONDS, SUPPORTED_FIELDS, RuntimeEnv
from tinyray._boundary import is_interrupt
from tinyray._model.environments import (
    CHUNK_BYTES,
    FILE_SCHEME,
    HOOK,
    INSTALL_MARGIN_SECONDS,
    INSTALLERS,
    PACKAGE_SCHEME,
    Environment,
)
from tinyray._objects.serialization import dump_code
from tinyray._wire import messages as m

if TYPE_CHECKING:
    from tinyray._core_worker.core_worker import CoreWorker

_FOR_EVER = 2**31


def check_runtime_env(name: str, value: Any) -> RuntimeEnv:
    """For a task or an actor, which can name only what is already within every node's reach."""
    fields = _read(name, value)
    for place in (fields.working_dir(), *fields.py_modules()):
        if place and "://" not in place:
            raise ValueError(f"only init()'s runtime_env uploads local files, and {place} is no valid URI")
    if callable(fields.get(HOOK)):
        raise TypeError(f'only init() takes a function as {HOOK}: here, name it as in "module.function"')
    return fields


def inherit(parent: Environment | None, child: RuntimeEnv | None) -> Environment | None:
    """The child's fields replace its parent's, but variables do so one by one."""
    if not child:
        return parent
    inherited, child = describe(parent), _supported(child)
    if child.keys() & INSTALLERS:
        inherited = RuntimeEnv(**{name: value for name, value in inherited.items() if name not in INSTALLERS})
    fields = RuntimeEnv(**inherited | child | {"env_vars": inherited.env_vars() | child.env_vars()})
    seconds = fields.get("config", {}).get("setup_timeout_seconds", DEFAULT_SETUP_SECONDS)
    margin = INSTALL_MARGIN_SECONDS if fields.keys() & INSTALLERS else 0
    return Environment(fields.serialize(), _FOR_EVER if seconds == -1 else seconds + margin)


def describe(environment: Environment | None) -> RuntimeEnv:
    return RuntimeEnv.deserialize(environment.text) if environment else RuntimeEnv()


def for_job(value: Any) -> tuple[Environment | None, dict[str, bytes]]:
    """The environment, and by their URIs the packages that have to be uploaded for it."""
    if value == {}:
        return None, {}
    from tinyray._api import packages

    if isinstance(value, dict):
        value = dict(value)
        if isinstance(value.get("working_dir"), os.PathLike):
            value["working_dir"] = os.fspath(value["working_dir"])
        if isinstance(value.get("py_modules"), list):
            value["py_modules"] = [packages.path_of(module) for module in value["py_modules"]]
    fields = _supported(_read("runtime_env", value))
    excludes = fields.pop("excludes", [])
    uploads = {}

    def stage(data: bytes, suffix: str = ".zip") -> str:
        uploads[uri := packages.uri_of(data, suffix)] = data
        return uri

    if (place := fields.working_dir()) and "://" not in place:
        fields["working_dir"] = stage(packages.pack_working_dir(place, excludes))
    if places := fields.py_modules():
        fields["py_modules"] = [p if "://" in p else stage(packages.pack_module(p, excludes)) for p in places]
    if callable(hook := fields.get(HOOK)):
        fields[HOOK] = stage(pickle_code(hook, HOOK, dump_code), ".pickle")
    return inherit(None, fields), uploads


def pickle_code(code: object, name: str, dump: Callable[[object], bytes]) -> bytes:
    try:
        return dump(code)
    except Exception as error:
        if is_interrupt(error):
            raise
        raise TypeError(
            f"Could not serialize {name}: {type(error).__name__}: {error}. "
            "Look at the globals and the enclosing variables that it uses."
        ) from error


def upload(core: CoreWorker, packages: dict[str, bytes]) -> None:
    for uri, data in packages.items():
        for index, start in enumerate(range(0, len(data) + 1, CHUNK_BYTES)):
            core.request(m.PutChunk(core.me.job.origin, uri, index, data[start : start + CHUNK_BYTES]))


def _read(name: str, value: Any) -> RuntimeEnv:
    if not isinstance(value, dict):
        raise TypeError(f"{name} must be a dict or a RuntimeEnv, not {value!r}")
    return RuntimeEnv(**value)


def _supported(fields: RuntimeEnv) -> RuntimeEnv:
    """Checked only when work starts, since the Ray engine can do more."""
    for name, value in fields.items():
        if name not in SUPPORTED_FIELDS and value:
            raise ValueError(
                checks.unknown("a runtime_env field that tinyray supports", name, SUPPORTED_FIELDS)
            )
    for field in fields.keys() & INSTALLERS:
        from tinyray._api.requirements import check_names

        check_names(field, fields[field])
    for uri in [place for place in (fields.working_dir(), *fields.py_modules()) if "://" in place]:
        if not uri.startswith((PACKAGE_SCHEME, FILE_SCHEME)):
            raise ValueError(
                f"tinyray downloads nothing, so it cannot use {uri}: give a path or {FILE_SCHEME}"
            )
        if not uri.endswith((".zip", ".whl")):
            raise ValueError(f"Only .zip and .whl files can be given as a URI, not {uri}")
    return RuntimeEnv(**{name: fields.get(name) for name in SUPPORTED_FIELDS})
