"""Reads the autoscaler's TOML. Every mistake is a `ValueError` that names its key."""

from __future__ import annotations

import codecs
import difflib
import math
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from tinyray._autoscaler.provider import NodeType
from tinyray._model.resources import UNIT

_LARGEST_FILE_BYTES = 1 << 20
_OWN_KEYS = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


class Config(NamedTuple):
    node_types: dict[str, NodeType]
    idle_timeout: float
    start_timeout: float
    provider_class: str | None
    provider_options: dict[str, Any]


def read_text(path: Path) -> str:
    with open(path, "rb") as file:
        data = file.read(_LARGEST_FILE_BYTES + 1)
    if len(data) > _LARGEST_FILE_BYTES:
        raise ValueError(f"it is larger than {_LARGEST_FILE_BYTES:,} bytes")
    try:
        return data.decode(
            "utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
        )
    except UnicodeError as error:
        raise ValueError(f"save it as UTF-8: {error}") from None


def parse_config(text: str) -> Config:
    top = _Table("", _load(text))
    top.allow("node_types", "idle_timeout", "start_timeout", "provider")
    types, provider = top.table("node_types"), top.table("provider")
    if not types.values:
        raise ValueError("node_types is missing: add a table such as [node_types.small]")
    class_name = provider.get("class", None, 'a name such as "package.module:Class"', _is_class_name)
    if class_name is None:
        provider.allow("class")
    return Config(
        {name: _node_type(name, types.table(name)) for name in types.values},
        top.get("idle_timeout", 60, "a number of seconds, 0 or more", _is_quantity),
        top.get("start_timeout", 600, "a number of seconds above 0", lambda v: _is_quantity(v) and v > 0),
        class_name,
        {key: value for key, value in provider.values.items() if key != "class"},
    )


def _load(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = "".join(text.rstrip().split("\n")[int(place[1]) - 1 if place else -1 :][:1])
        key = re.match(r"\s*([\w.-]+)\s*[=:]", line)
        fault = f"{error}, in {line[:100]!r}"  # which shows a character that cannot be seen
        raise ValueError(f"{key[1]}: {fault}" if key else fault) from None


def _node_type(name: str, table: _Table) -> NodeType:
    if not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f"{table.path!r}: a type's name is made of letters, digits, '_', '-' and '.'")
    table.allow(
        "min_nodes", "max_nodes", *_OWN_KEYS.values(), "resources", "object_store_memory", "labels", "options"
    )
    for key in ("max_nodes", "num_cpus"):
        if key not in table.values:
            raise ValueError(f"{table.name(key)} is missing")
    least, most = table.count("min_nodes"), table.count("max_nodes")
    if least > most:
        raise ValueError(f"{table.name('min_nodes')} is {least}, which is above max_nodes, {most}")
    custom, labels = table.table("resources"), table.table("labels")
    for key in custom.values:
        if key in _OWN_KEYS or key == "object_store_memory":
            raise ValueError(f"{custom.name(key)} is set with {table.name(_OWN_KEYS.get(key, key))}")
    resources = {
        "CPU": table.quantity("num_cpus"),
        "GPU": table.count("num_gpus"),
        "memory": table.quantity("memory"),
        **{key: custom.quantity(key) for key in custom.values},
    }
    return NodeType(
        name,
        least,
        most,
        {key: amount for key, amount in resources.items() if amount},
        table.get(
            "object_store_memory", None, "65536 bytes or more", lambda v: _is_count(v) and v >= 1 << 16
        ),
        {key: labels.get(key, "", "a string", lambda v: isinstance(v, str)) for key in labels.values},
        table.table("options").values,
    )


class _Table:
    def __init__(self, path: str, values: dict[str, Any]) -> None:
        self.path = path
        self.values = values

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def allow(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                near = difflib.get_close_matches(key.lower(), keys, 1)
                hint = f"did you mean {near[0]}?" if near else f"the keys here are {', '.join(keys)}"
                raise ValueError(f"{self.name(key)} is not a key: {hint}")

    def get(self, key: str, default: Any, wanted: str, is_valid: Callable[[Any], object]) -> Any:
        if key in self.values and not is_valid(self.values[key]):
            value = self.values[key]
            # A table or an array may hold a secret.
            shown = "a table" if type(value) is dict else "an array" if type(value) is list else repr(value)
            raise ValueError(f"{self.name(key)} must be {wanted}, not {shown}")
        return self.values.get(key, default)

    def table(self, key: str) -> _Table:
        return _Table(self.name(key), self.get(key, {}, "a table", lambda value: isinstance(value, dict)))

    def count(self, key: str) -> int:
        return int(self.get(key, 0, "a whole number, 0 or more", _is_count))

    def quantity(self, key: str) -> float:
        wanted = f"0, or a number from {1 / UNIT} up"
        return float(self.get(key, 0, wanted, lambda v: _is_quantity(v) and not 0 < v * UNIT < 1))


def _is_quantity(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**63 / UNIT


def _is_count(value: Any) -> bool:
    return _is_quantity(value) and value == math.floor(value)


def _is_class_name(value: Any) -> object:
    return isinstance(value, str) and re.fullmatch(r"[\w.]+:\w+", value)
