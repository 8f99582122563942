"""Has uv build the virtual environment that `pip` or `uv` in a `runtime_env` asks for."""

from __future__ import annotations

import configparser
import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from tinyray._worker.cache import Cache
from tinyray.exceptions import RuntimeEnvSetupError

_WORKING_DIR = "RAY_RUNTIME_ENV_CREATE_WORKING_DIR"
_PLACEHOLDER = "tinyray-placeholder"
_MAX_QUOTED_BYTES = 16 << 10

# pip's settings, uv's variable for each, and what that puts between several values.
_PIP_SETTINGS = {
    "index-url": ("UV_INDEX_URL", " "),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "constraint": ("UV_CONSTRAINT", " "),
    "cert": ("SSL_CERT_FILE", " "),
}


def site_packages(venv: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))


class Installation:
    """`field` is "pip" or "uv". Relative paths start from `directory`. The deadline is monotonic."""

    def __init__(self, field: str, spec: dict[str, Any], directory: str, deadline: float) -> None:
        self._field = field
        self._directory = directory
        self._deadline = deadline
        self._variables = {**os.environ, _WORKING_DIR: directory, "NO_COLOR": "1"}
        options = spec.get("pip_install_options") or spec.get("uv_pip_install_options") or ()
        self._options = [self._expanded(option) for option in options]
        self._packages = [text.replace(f"${{{_WORKING_DIR}}}", directory) for text in spec["packages"]]
        self._checks = spec.get(f"{field}_check", False)

    def environment(self, scratch: str, job_id: str) -> Path:
        return Cache(scratch, "environments").get(self._key(job_id), self._build)

    def _expanded(self, text: str) -> str:
        """As in a requirements file, where `${TOKEN}` keeps a password out of the text."""
        return re.sub(r"\$\{(\w+)\}", lambda found: self._variables.get(found[1], found[0]), text)

    def _key(self, job_id: str) -> str:
        """All that the outcome depends on, so that a wheel which was built again is installed again."""
        words = [*self._packages, *self._options]
        paths = [Path(self._directory, path) for word in words for path in _paths_in(word)]
        files = [(str(path), _state_of(path, job_id)) for path in paths if os.path.exists(path)]
        settings = sorted(item for item in os.environ.items() if item[0].startswith(("UV_", "PIP_")))
        return json.dumps([self._field, words, self._checks, files, settings])

    def _build(self, venv: Path) -> None:
        uv = _find_uv()
        python = f"--python={venv}/bin/python"
        with tempfile.TemporaryDirectory(dir=venv.parent, ignore_cleanup_errors=True) as work:
            self._variables["TMPDIR"] = work
            self._variables.setdefault("UV_CACHE_DIR", f"{work}/cache")  # or it would grow without a bound
            options = [*(self._follow_pip_settings() if self._field == "pip" else ()), *self._options]
            Path(requirements := f"{work}/requirements.txt").write_text("\n".join(self._packages), "utf-8")
            self._run(uv, "venv", "--no-project", f"--python={sys.executable}", str(venv))
            placeholders = _add_placeholders(site_packages(venv))
            self._run(uv, "pip", "install", python, "-r", requirements, *options)
            if self._checks:
                self._run(uv, "pip", "check", python)
        for placeholder in placeholders:
            if (placeholder / _PLACEHOLDER).exists():
                shutil.rmtree(placeholder)
        # A line of code, so that the node's own .pth files are read too.
        folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else ())]
        lines = (f"import site; site.addsitedir({folder!a})\n" for folder in folders)
        (site_packages(venv) / "~node.pth").write_text("".join(lines))

    def _follow_pip_settings(self) -> list[str]:
        """Hand pip's settings to uv, which ignores them and would ask the public index. Return options."""
        settings = _read_pip_configuration()
        for name in (*_PIP_SETTINGS, "no-index"):
            settings[name] = os.environ.get(f"PIP_{name}".upper().replace("-", "_")) or settings.get(name, "")
        for name, (variable, separator) in _PIP_SETTINGS.items():
            values = settings[name].split()
            if name == "find-links":  # pip passes over a folder that is missing
                values = [
                    value for value in values if "://" in value or Path(self._directory, value).exists()
                ]
            if values:
                self._variables.setdefault(variable, separator.join(values))
        self._variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # uv's name for what pip does
        has_no_index = settings["no-index"].lower() in ("1", "true", "yes", "on")
        return ["--no-index"] if has_no_index and "--no-index" not in self._options else []

    def _run(self, *command: str) -> None:
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                command,
                cwd=self._directory,
                env=self._variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
            try:
                fault = "failed" if process.wait(self._deadline - time.monotonic()) else ""
            except subprocess.TimeoutExpired:
                fault = "took longer than setup_timeout_seconds"
                os.killpg(process.pid, signal.SIGKILL)  # with any build that it has started
                process.wait()
            output.seek(max(0, output.seek(0, os.SEEK_END) - _MAX_QUOTED_BYTES))
            text = output.read().decode(errors="replace")
        if fault:
            raise RuntimeEnvSetupError(f"installing the {self._field} packages {fault}:\n{text.strip()}")


def _paths_in(word: str) -> list[str]:
    """What may be a path in a requirement or an option, without extras, markers, hashes or a name."""
    text = re.split(r"\s*;|\s+--hash|#", re.sub(r"^(--[\w-]+=|[^/]*@)", "", word.strip()))[0].strip()
    if text.startswith("file:"):
        text = unquote(urlsplit(text).path)
    return [path for path in dict.fromkeys([word, text, re.sub(r"\[[^/]*\]$", "", text)]) if path]


def _state_of(path: Path, job_id: str) -> object:
    """A value that changes when what would be installed from `path` may have changed."""
    if not path.is_dir():
        return path.stat().st_mtime_ns
    if (path / "pyproject.toml").exists() or (path / "setup.py").exists():
        return job_id  # a build writes among its sources, so their times say nothing
    archives = (file for file in path.iterdir() if file.name.endswith((".whl", ".tar.gz", ".zip")))
    return sorted((file.name, file.stat().st_mtime_ns) for file in archives if file.exists())


def _read_pip_configuration() -> dict[str, str]:
    """From the files that pip would read, since a node that has them need not have pip."""
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return {}
    folders = [
        *(f"{top}/pip" for top in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")),
        "/etc",
    ]
    if not os.path.exists(chosen):
        folders += ["~/.pip", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip"]
    parser = configparser.RawConfigParser()
    parser.optionxform = lambda optionstr: optionstr.lower().replace("_", "-")  # type: ignore[method-assign]
    files = [os.path.expanduser(f"{folder}/pip.conf") for folder in (*folders, sys.prefix)]
    parser.read([*files, chosen], "utf-8-sig")
    return {
        name: text for part in ("global", "install") if part in parser for name, text in parser[part].items()
    }


def _find_uv() -> str:
    with contextlib.suppress(ImportError, FileNotFoundError):
        from uv import find_uv_bin

        return find_uv_bin()
    if found := shutil.which("uv"):
        return found
    raise RuntimeEnvSetupError("pip and uv need uv on each node: in the checkout, pip install '.[uv]'")


def _add_placeholders(folder: Path) -> list[Path]:
    """Copy the metadata of the node's packages, or uv would not see them and would fetch them again."""
    placeholders = {}
    for package in importlib.metadata.distributions():
        text = package.read_text("METADATA") or ""
        fields = dict(re.findall(r"^(Name|Version): *(\S+)", text.partition("\n\n")[0], re.MULTILINE))
        name = re.sub(r"[-_.]+", "_", fields.get("Name", "")).lower()
        if len(fields) == 2 and name not in placeholders:
            place = placeholders[name] = folder / f"{name}-{fields['Version']}.dist-info"
            place.mkdir()
            files = {"METADATA": text, "WHEEL": package.read_text("WHEEL") or "", _PLACEHOLDER: ""}
            files["RECORD"] = "".join(f"{place.name}/{file},,\n" for file in (*files, "RECORD"))
            for file, content in files.items():
                (place / file).write_text(content, "utf-8")
    return list(placeholders.values())
