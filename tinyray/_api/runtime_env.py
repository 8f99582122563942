"""`RuntimeEnv` and `JobConfig`: checked descriptions. `environments` says what can be done with them."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable
from typing import Any, Self

from tinyray._api import checks

DEFAULT_SETUP_SECONDS = 600


class RuntimeEnvConfig(dict[str, Any]):
    """A worker's set-up may take `setup_timeout_seconds`, or with -1 any time. The rest is only for Ray."""

    def __init__(
        self,
        setup_timeout_seconds: int = DEFAULT_SETUP_SECONDS,
        eager_install: bool = True,
        log_files: list[str] | None = None,
    ) -> None:
        if not checks.limit("setup_timeout_seconds", setup_timeout_seconds):
            raise ValueError("setup_timeout_seconds must be above 0, or -1 for no limit")
        super().__init__(
            setup_timeout_seconds=setup_timeout_seconds,
            eager_install=checks.flag("eager_install", eager_install),
            log_files=checks.strings("log_files", [] if log_files is None else log_files),
        )

    @classmethod
    def default_config(cls) -> Self:
        return cls()

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self))


class RuntimeEnv(dict[str, Any]):
    """A `runtime_env` dict whose fields are checked as they are set. One that is None is left out."""

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            self[name] = value
        if "pip" in self and "uv" in self:
            raise ValueError("a runtime_env takes pip or uv, not both")

    def __setitem__(self, name: str, value: Any) -> None:
        if value is not None and name in _CHECKS:
            value = _CHECKS[name](f"runtime_env[{name!r}]", value)
        if value is None or (not value and name in ("env_vars", "excludes")):
            self.pop(name, None)
        else:
            super().__setitem__(name, value)

    def set(self, name: str, value: Any) -> None:
        self[name] = value

    def serialize(self) -> str:
        import json

        return json.dumps(self, sort_keys=True)

    @classmethod
    def deserialize(cls, serialized_runtime_env: str) -> Self:
        import json

        return cls(**json.loads(serialized_runtime_env))

    def to_dict(self) -> dict[str, Any]:
        return {name: dict(v) if isinstance(v, dict) else v for name, v in copy.deepcopy(self).items()}

    def env_vars(self) -> dict[str, str]:
        return dict(self.get("env_vars", {}))

    def has_working_dir(self) -> bool:
        return "working_dir" in self

    def working_dir(self) -> str:
        return str(self.get("working_dir", ""))

    def working_dir_uri(self) -> str | None:
        return self.get("working_dir")

    def py_modules(self) -> list[str]:
        return list(self.get("py_modules", ()))

    py_modules_uris = py_modules


class JobConfig:
    """What `init(job_config=...)` takes. `init`'s own `runtime_env` and `namespace` come first."""

    def __init__(
        self,
        jvm_options: list[str] | None = None,
        code_search_path: list[str] | None = None,
        runtime_env: dict[str, Any] | None = None,
        *,
        metadata: dict[str, str] | None = None,
        ray_namespace: str | None = None,
        default_actor_lifetime: str = "non_detached",
    ) -> None:
        if not isinstance(code_search_path or [], list | tuple):
            raise TypeError(f"code_search_path must be a list of directories, not {code_search_path!r}")
        self.jvm_options = jvm_options or []
        self.code_search_path = code_search_path or []
        self.metadata = metadata or {}
        self.ray_namespace = ray_namespace
        self.set_runtime_env(runtime_env)
        self.set_default_actor_lifetime(default_actor_lifetime)

    def set_metadata(self, key: str, value: str) -> None:
        self.metadata[key] = value

    def set_ray_namespace(self, ray_namespace: str) -> None:
        self.ray_namespace = ray_namespace

    def set_runtime_env(self, runtime_env: dict[str, Any] | None, validate: bool = False) -> None:
        self.runtime_env = RuntimeEnv(**runtime_env or {}) if validate else runtime_env or {}

    def set_default_actor_lifetime(self, default_actor_lifetime: str) -> None:
        if default_actor_lifetime not in ("detached", "non_detached"):
            raise ValueError(
                f"default_actor_lifetime must be 'detached' or 'non_detached', not {default_actor_lifetime!r}"
            )
        self.default_actor_lifetime = default_actor_lifetime

    @classmethod
    def from_json(cls, job_config_json: dict[str, Any]) -> Self:
        names = ("jvm_options", "code_search_path", "runtime_env", "metadata", "ray_namespace")
        return cls(**{name: job_config_json[name] for name in names if name in job_config_json})


def _variables(name: str, value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise TypeError(f"{name} takes a Dict[str, str], not {type(value).__name__}")
    for key, text in value.items():  # a value may be a secret, so none is shown
        if not isinstance(key, str) or not isinstance(text, str):
            raise TypeError(f"{name} takes a Dict[str, str], but maps {key!r} to a {type(text).__name__}")
        if not key or "=" in key or "\0" in key + text:
            raise ValueError(
                f"{name} cannot set {key!r}: a name has no '=', and neither it nor its value a NUL"
            )
    return dict(value)


def _config(name: str, value: Any) -> RuntimeEnvConfig:
    if not isinstance(value, dict):
        raise TypeError(f"{name} must be a dict or a RuntimeEnvConfig, not {value!r}")
    return RuntimeEnvConfig(**value)


def _hook(name: str, value: Any) -> Any:
    if not (callable(value) or isinstance(value, str)):
        raise TypeError(f'{name} must be a function or a name such as "module.function", not {value!r}')
    return value


def _requirements(field: str, name: str, value: Any) -> dict[str, Any] | None:
    from tinyray._api import requirements

    return requirements.read(field, name, value)


def _command(name: str, value: Any) -> str | None:
    import shlex

    command = shlex.quote(os.fspath(value)) if isinstance(value, os.PathLike) else value
    if not isinstance(command, str):
        raise TypeError(f'{name} must be a command such as "/opt/venv/bin/python", not {value!r}')
    try:
        return command if shlex.split(command) else None
    except ValueError as error:
        raise ValueError(f"{name} cannot be split into words: {error}") from None


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "env_vars": _variables,
    "working_dir": checks.text,
    "py_modules": checks.strings,
    "excludes": checks.strings,
    "preload_modules": checks.strings,
    "worker_process_setup_hook": _hook,
    "config": _config,
    "pip": functools.partial(_requirements, "pip"),
    "uv": functools.partial(_requirements, "uv"),
    "py_executable": _command,
}
SUPPORTED_FIELDS = tuple(_CHECKS)
