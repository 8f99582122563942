"""Checks on users' arguments. Each returns its value or raises an error that names the argument."""

from __future__ import annotations

import difflib
import math
import numbers
import re
from collections.abc import Iterable
from typing import Any

from tinyray._model.resources import UNIT

_NAMED_RESOURCES = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return value


def text(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {value!r}")
    if not value:
        raise ValueError(f"{name} needs at least one character, and is an empty string")
    return value


def strings(name: str, value: Any) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise TypeError(f"{name} takes a list of strings, List[str], not {value!r}")
    return list(value)


def node_id(name: str, value: Any) -> str:
    digits = value.hex() if hasattr(value, "hex") else text(name, value)
    if not re.fullmatch(r"([0-9a-f]{2}){16,}", digits) or digits == "ff" * 28:  # that is Ray's nil
        raise ValueError(f"Invalid {name} {value!r}: it must be a hex string, as nodes() gives them")
    return str(digits)


def whole(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if int(value) < least:
        bound = "0 or more, or -1 for no limit" if least == -1 else f"{least} or more"
        raise ValueError(f"{name} must be {bound}, not {value!r}")
    return int(value)


def limit(name: str, value: Any) -> int:
    return whole(name, value, least=-1)


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not float(value) >= 0:
        raise ValueError(f"{name} cannot be negative: it must be 0 or more, not {value!r}")
    return float(value)


def seconds(name: str, value: Any) -> float | None:
    return None if value is None else number(name, value)


def quantity(name: str, value: Any) -> float:
    amount = number(name, value)
    if 0 < amount < 1 / UNIT or amount * UNIT >= 2**63 or math.isinf(amount):
        raise ValueError(
            f"{name} cannot go beyond {1 / UNIT} in precision or {2**63 // UNIT} in size: {value!r}"
        )
    return amount


def memory_bytes(name: str, value: Any) -> float:
    if (amount := number(name, value)) < 1e6:
        raise ValueError(f"{name} is in bytes, and no worker fits in {value!r}: 2 GB is 2e9")
    return amount


def gpus(name: str, value: Any) -> float:
    amount = quantity(name, value)
    if amount > 1 and not amount.is_integer():
        raise ValueError(f"{name} must be a whole number or a fraction below 1, not {value!r}")
    return amount


def resources(name: str, value: Any) -> dict[str, float]:
    if not isinstance(value, dict):
        raise TypeError(f'{name} must be a dict such as {{"disk": 1}}, not {value!r}')
    for key in value:
        if text(f"a key of {name}", key) in _NAMED_RESOURCES:
            raise ValueError(f"{key!r} cannot be in {name}: write {_NAMED_RESOURCES[key]}={value[key]!r}")
    return {key: quantity(f"{name}[{key!r}]", amount) for key, amount in value.items()}


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    known = sorted(known)
    guess = "".join(f" Did you mean {close!r}?" for close in difflib.get_close_matches(name, known, 1))
    return f"{name!r} is not {what}.{guess} Choose from: {', '.join(known)}"
