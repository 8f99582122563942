"""Builds each `ray.*` module, from tinyray's module of that name and what the alias adds to it."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from tinyray._compat.alias.absent import absent

RAY_VERSION = "2.61.0"

_DAG_MODULES = ("", ".class_node", ".dag_node", ".function_node", ".input_node", ".output_node")

# Where else a module's names come from: tinyray's modules, which are searched in this order.
_SOURCES = {
    "ray": "_compat.alias.context _compat.alias.top _compat.alias.ids",
    "ray._common.network_utils": "_compat.alias.utils",
    "ray._common.ray_constants": "_compat.alias.constants",
    "ray._common.constants": "_compat.alias.constants",
    "ray._common.ray_option_utils": "_compat.alias.options",
    "ray._common.test_utils": "_compat.alias.test_utils",
    "ray._common.usage.usage_lib": "_compat.alias.utils",
    "ray._common.utils": "_compat.alias.utils",
    "ray._private.authentication_test_utils": "_compat.alias.test_utils",
    "ray._private.client_mode_hook": "_compat.alias.utils",
    "ray._private.internal_api": "_compat.alias.locations _compat.alias.state",
    "ray._private.object_ref_generator": "_compat.alias.top",
    "ray._private.ray_constants": "_compat.alias.constants",
    "ray._private.ray_option_utils": "_compat.alias.options",
    "ray._private.services": "util",
    "ray._private.state": "_compat.alias.state _compat.alias.top",
    "ray._private.test_utils": "_compat.alias.test_utils",
    "ray._private.utils": "_compat.alias.utils",
    "ray._private.worker": "_compat.alias.worker _compat.alias.top",
    "ray._raylet": "_compat.alias.ids _compat.alias.top",
    "ray.actor": "_compat.alias.actor",
    "ray.cloudpickle": "_compat.alias.pickling",
    "ray.cloudpickle.cloudpickle": "_compat.alias.pickling cloudpickle",
    "ray.cluster_utils": "_compat.alias.cluster",
    **{f"ray.dag{part}": "_compat.alias.dag" for part in _DAG_MODULES},
    "ray.exceptions": "_compat.alias.exceptions",
    "ray.experimental": "_compat.alias.locations",
    "ray.experimental.locations": "_compat.alias.locations",
    "ray.experimental.multiprocessing": "_compat.alias.pool util.multiprocessing",
    "ray.experimental.queue": "util.queue",
    "ray.experimental.state.api": "util.state",
    "ray.experimental.tqdm_ray": "_compat.alias.progress",
    "ray.internal": "_compat.alias.locations",
    "ray.internal.internal_api": "_compat.alias.locations",
    "ray.ray_constants": "_compat.alias.constants",
    "ray.runtime_context": "_compat.alias.context",
    "ray.runtime_env.runtime_env": "runtime_env",
    **{f"ray.serve.{part}": "serve" for part in ("api", "batching", "context", "deployment", "multiplex")},
    "ray.serve._private.common": "serve.schema",
    "ray.state": "_compat.alias.state",
    "ray.types": "_compat.alias.top",
    "ray.util": "_compat.alias.util",
    "ray.util.accelerators": "_compat.alias.accelerators",
    "ray.util.accelerators.accelerators": "_compat.alias.accelerators",
    "ray.util.annotations": "_compat.alias.annotations",
    "ray.util.debug": "_compat.alias.util",
    "ray.util.joblib.ray_backend": "util.joblib",
    "ray.util.multiprocessing": "_compat.alias.pool",
    "ray.util.multiprocessing.pool": "_compat.alias.pool util.multiprocessing",
    "ray.util.placement_group": "_compat.alias.groups",
    "ray.util.serialization": "util",
    "ray.util.state.api": "util.state",
    "ray.worker": "_compat.alias.worker _compat.alias.top",
}

# A name that tinyray lacks can usually be imported, and raises only when it is used. But libraries probe
# these modules for features, so in them that holds only for the names that are listed here.
_ABSENT = {
    "ray": """_common _private air autoscaler client client_builder ClientBuilder core cpp_function
        cross_language dashboard data experimental internal java_actor_class java_function job_submission
        Language llm rllib scripts train tune widgets workflow""",
    "ray.cloudpickle": "",
    "ray.exceptions": "",
    "ray.util": """actor_group client client_connect collective common connect
        disconnect horovod iter pdb ray_debugpy rpdb spark timer tpu tracing""",
}


class RayFinder:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        parent, _, child = name.rpartition(".")
        if name.partition(".")[0] != "ray" or not (_has_sources(name) or _is_absent(parent, child)):
            return None
        origin = os.path.join(self._folder, *name.split(".")[1:], "__init__.py")
        spec = ModuleSpec(name, self, origin=origin, is_package=True)  # type: ignore[arg-type]
        spec.has_location = name == "ray"
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sources = [importlib.import_module(source) for source in _sources(name)]
        public = sorted({key for source in sources for key in _public_names(source)})
        vars(module).update(
            __getattr__=functools.partial(_resolve, module, sources),
            __dir__=lambda: sorted({*public, *vars(module)}),
            __all__=public,
        )
        if name == "ray":
            vars(module).update(__version__=RAY_VERSION, __commit__="tinyray")
        for key in public:
            # `util.placement_group` is a function and a module, and a module's first import would hide it.
            is_module = f"tiny{name}.{key}" in sys.modules or f"{name}.{key}" in _SOURCES
            if is_module and callable(value := _resolve(module, sources, key)):
                importlib.import_module(f"{name}.{key}")
                setattr(module, key, value)

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        """Answers `importlib.metadata.version("ray")`."""
        from importlib.metadata import Distribution

        class Ray(Distribution):
            def read_text(self, filename: str) -> str | None:
                return f"Name: ray\nVersion: {RAY_VERSION}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        if getattr(context, "name", None) == "ray":
            yield Ray()


def _sources(name: str) -> list[str]:
    sources = [f"tinyray.{source}" for source in _SOURCES.get(name, "").split()]
    try:
        is_native = "._" not in name and importlib.util.find_spec(f"tiny{name}") is not None
    except ModuleNotFoundError:
        is_native = False
    return [*sources, f"tiny{name}"] if is_native else sources


def _has_sources(name: str) -> bool:
    return any(known.startswith(f"{name}.") for known in _SOURCES) or bool(_sources(name))


def _is_absent(module: str, name: str) -> bool:
    return name in _ABSENT[module].split() if module in _ABSENT else not name.startswith("__")


def _public_names(source: ModuleType) -> list[str]:
    defined = (
        key for key, value in vars(source).items() if key[0] != "_" and not isinstance(value, ModuleType)
    )
    return list(vars(source).get("__all__", defined))


def _resolve(module: ModuleType, sources: list[ModuleType], name: str) -> Any:
    path = f"{module.__name__}.{name}"
    if not name.startswith("__") or name == "__version__":
        for source in sources:
            if not isinstance(value := getattr(source, name, module), ModuleType):
                setattr(module, name, value)
                return value
        if path in sys.modules or _has_sources(path):
            return importlib.import_module(path)
        if _is_absent(module.__name__, name):
            return absent(path)
    raise AttributeError(f"module {module.__name__!r} (which is tinyray) has no attribute {name!r}")
