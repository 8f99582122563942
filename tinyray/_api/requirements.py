"""Reads `pip` and `uv` in a `runtime_env`: a list, a requirements file or a dict, each into Ray's dict."""

from __future__ import annotations

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from tinyray._api import checks

_OPTIONS_KEY = {"pip": "pip_install_options", "uv": "uv_pip_install_options"}
_NAMES_A_PATH = re.compile(r"(-[rcf]|--requirement\b|--constraint\b|--find-links\b)[=\s]*(.+)")


def read(field: str, name: str, value: Any) -> dict[str, Any] | None:
    """None if it names no package. A file is read now, since other nodes may lack it."""
    spec = dict(value) if isinstance(value, dict) else {"packages": value}
    options_key = _OPTIONS_KEY[field]
    known = ("packages", options_key, f"{field}_check", f"{field}_version")
    for key in spec.keys() - known:
        raise ValueError(checks.unknown(f"a key of {name}", key, known))
    if "packages" not in spec:
        raise ValueError(f"{name} must have the key 'packages'")
    options = checks.strings(f"{name}[{options_key!r}]", spec.get(options_key, []))
    if isinstance(spec["packages"], str | os.PathLike):
        spec["packages"], from_file = _read_file(name, Path(spec["packages"]).expanduser(), ())
        if from_file:
            spec[options_key] = from_file + options
    spec["packages"] = list(dict.fromkeys(checks.strings(name, spec["packages"])))
    checks.flag(f"{field}_check", spec.setdefault(f"{field}_check", False))
    return spec if spec["packages"] or spec.get(options_key) else None


def check_names(field: str, spec: dict[str, Any]) -> None:
    """Each becomes one line of a requirements file, where these would be read as options."""
    for package in spec["packages"]:
        text = package.strip()
        if text.startswith("-") or text.endswith("\\") or not text.replace("\t", " ").isprintable():
            raise ValueError(
                f"{package!r} in runtime_env[{field!r}] is not a package: give options in a requirements "
                f"file, or as {{'packages': [...], {_OPTIONS_KEY[field]!r}: [...]}}"
            )


def _read_file(name: str, path: Path, within: tuple[Path, ...]) -> tuple[list[str], list[str]]:
    """Its packages and its options, with those of the files that it includes."""
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))  # PowerShell writes UTF-16
    except (OSError, UnicodeError) as error:
        raise ValueError(
            f"{name} takes a list or a requirements file, and cannot read {path}: {error}"
        ) from None
    packages, options = [], []
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in text.splitlines())
    for line in map(str.strip, "\n".join(lines).replace("\\\n", "").split("\n")):
        if found := _NAMES_A_PATH.fullmatch(line):
            option, given = found[1], found[2].strip("'\"")
            beside = (path.parent / given).resolve()
            if option not in ("-r", "--requirement") or "://" in given or "${" in given:
                options += [option, str(beside) if beside.exists() else given]
            elif beside not in within:
                more_packages, more_options = _read_file(name, beside, (*within, beside))
                packages += more_packages
                options += more_options
        elif line.startswith("-"):
            options += shlex.split(line)
        elif line:
            packages.append(line)
    return packages, options
