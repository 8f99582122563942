"""From a `runtime_env` to the `Environment` that workers get: checks, inheritance, and what is uploaded."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from tinyray._api import checks
from tinyray._api.runtime_env import DEFAULT_SETUP_SECONDS, SUPPORTED_FIELDS, RuntimeEnv
from tinyray._model.environments import CHUNK_BYTES, FILE_SCHEME, HOOK, PACKAGE_SCHEME, Environment
from tinyray._wire import messages as m

if TYPE_CHECKING:
    from tinyray._client.blocking import BlockingClient

_FOR_EVER = 2**31


def check_runtime_env(name: str, value: Any) -> RuntimeEnv:
    """For a task or an actor, which can name only what is already within every node's reach."""
    fields = _supported(name, value)
    for place in (fields.working_dir(), *fields.py_modules()):
        if place and not _is_uri(place):
            raise ValueError(
                f"{place} is not a valid URI: only the runtime_env of init() can upload local files"
            )
    if callable(fields.get(HOOK)):
        raise TypeError(f'only init() takes a function as {HOOK}: here, name it as in "module.function"')
    return fields


def inherit(parent: Environment | None, child: RuntimeEnv | None) -> Environment | None:
    """The child's fields replace its parent's, but variables do so one by one."""
    if not child:
        return parent
    inherited = describe(parent)
    fields = RuntimeEnv(**inherited | child | {"env_vars": inherited.env_vars() | child.env_vars()})
    seconds = fields.get("config", {}).get("setup_timeout_seconds", DEFAULT_SETUP_SECONDS)
    return Environment(fields.serialize(), _FOR_EVER if seconds == -1 else seconds)


def describe(environment: Environment | None) -> RuntimeEnv:
    return RuntimeEnv.deserialize(environment.text) if environment else RuntimeEnv()


def for_job(value: Any) -> tuple[Environment | None, dict[str, bytes]]:
    """The environment, and by their URIs the packages that have to be uploaded for it."""
    if value == {}:
        return None, {}
    from tinyray._api import packages
    from tinyray._api.calls import pickle_code

    if isinstance(value, dict):
        value = dict(value)
        if isinstance(value.get("working_dir"), os.PathLike):
            value["working_dir"] = os.fspath(value["working_dir"])
        if isinstance(value.get("py_modules"), list):
            value["py_modules"] = [packages.path_of(module) for module in value["py_modules"]]
    fields = _supported("runtime_env", value)
    excludes = fields.pop("excludes", [])
    uploads = {}

    def stage(data: bytes, suffix: str = ".zip") -> str:
        uploads[uri := packages.uri_of(data, suffix)] = data
        return uri

    if (place := fields.working_dir()) and not _is_uri(place):
        fields["working_dir"] = stage(packages.pack_working_dir(place, excludes))
    if places := fields.py_modules():
        fields["py_modules"] = [p if _is_uri(p) else stage(packages.pack_module(p, excludes)) for p in places]
    if callable(hook := fields.get(HOOK)):
        fields[HOOK] = stage(pickle_code(hook, HOOK), ".pickle")
    return inherit(None, fields), uploads


def upload(client: BlockingClient, packages: dict[str, bytes]) -> None:
    for uri, data in packages.items():
        for index, start in enumerate(range(0, len(data) + 1, CHUNK_BYTES)):
            client.request(m.PutChunk(client.job.origin, uri, index, data[start : start + CHUNK_BYTES]))


def _supported(name: str, value: Any) -> RuntimeEnv:
    if not isinstance(value, dict):
        raise TypeError(f"{name} must be a dict or a RuntimeEnv, not {value!r}")
    for field in value:
        if field not in SUPPORTED_FIELDS and value[field]:
            raise ValueError(
                checks.unknown("a runtime_env field that tinyray supports", str(field), SUPPORTED_FIELDS)
            )
    return RuntimeEnv(**{field: value[field] for field in SUPPORTED_FIELDS if field in value})


def _is_uri(place: str) -> bool:
    if "://" not in place:
        return False
    if not place.startswith((PACKAGE_SCHEME, FILE_SCHEME)):
        raise ValueError(
            f"tinyray downloads nothing, so it cannot use {place}: give a local path or {FILE_SCHEME}"
        )
    if not place.endswith((".zip", ".whl")):
        raise ValueError(f"Only .zip and .whl files can be given as a URI, not {place}")
    return True
