"""Reads node labels, and the selectors that choose nodes by them. The syntax is that of Kubernetes."""

from __future__ import annotations

import re
from typing import Any

from tinyray._model.resources import LabelTest, Selector

_WORD = r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?"
_RULE = "at most 63 letters, digits, dashes, underscores and dots, with a letter or digit at each end"
_MAX_PREFIX = 253


def node_labels(name: str, value: Any) -> dict[str, str]:
    for key, text in _pairs(name, value):
        if text and not re.fullmatch(_WORD, text, re.ASCII):
            raise ValueError(f"Invalid label value {text!r} in {name}[{key!r}]: it must be {_RULE}")
    return dict(value)


def selector(name: str, value: Any) -> Selector:
    tests = []
    for key, text in sorted(_pairs(name, value)):
        found = re.fullmatch(rf"(!?)(?:(?:in)?\(({_WORD}(?:, ?{_WORD})*)\)|({_WORD}))|", text, re.ASCII)
        if found is None:
            raise ValueError(
                f"Invalid label selector value {text!r} in {name}[{key!r}]: "
                f'write "a", "!a", "in(a, b)" or "!in(a, b)", where a value is {_RULE}'
            )
        values = (found[2] or found[3] or "").replace(" ", "").split(",")
        tests.append(LabelTest(key, tuple(values), negated=bool(found[1])))
    return tuple(tests)


def check_selector(name: str, value: Any) -> dict[str, str]:
    selector(name, value)
    return dict(value)


def check_fallbacks(name: str, value: Any) -> list[dict[str, dict[str, str]]]:
    if not isinstance(value, list):
        raise TypeError(f"{name} must be a list, not {value!r}")
    for one in value:
        if not (
            isinstance(one, dict)
            and list(one) == ["label_selector"]
            and isinstance(one["label_selector"] or {}, dict)
        ):
            raise ValueError(f'each item of {name} must be like {{"label_selector": {{...}}}}, not {one!r}')
    return [{"label_selector": check_selector(name, one["label_selector"] or {})} for one in value]


def _pairs(name: str, value: Any) -> list[tuple[str, str]]:
    if not isinstance(value, dict) or not all(
        isinstance(text, str) for pair in value.items() for text in pair
    ):
        raise TypeError(f'{name} must be a dict of strings such as {{"zone": "east"}}, not {value!r}')
    for key in value:
        prefix, slash, word = key.rpartition("/")
        parts = prefix.split(".") if slash else []
        if len(prefix) > _MAX_PREFIX or not all(re.fullmatch(_WORD, part, re.ASCII) for part in parts):
            raise ValueError(f"Invalid label key prefix {prefix!r} in {name}: it must be a DNS name")
        if not re.fullmatch(_WORD, word, re.ASCII):
            raise ValueError(f"Invalid label key name {word!r} in {name}: it must be {_RULE}")
    return list(value.items())
