"""Small private helpers of Ray's that other projects import."""

from __future__ import annotations

import contextlib
import importlib
import os
import socket
import tempfile
from typing import Any, TypeVar

from tinyray._process import machine

T = TypeVar("T")

get_system_memory = machine.usable_memory_bytes
get_default_system_temp_dir = get_user_temp_dir = tempfile.gettempdir
hex_to_binary = bytes.fromhex
binary_to_hex = bytes.hex
disable_client_hook = contextlib.nullcontext


def env_integer(key: str, default: int) -> int:
    return int(os.environ.get(key, default))


def env_float(key: str, default: float) -> float:
    return float(os.environ.get(key, default))


def env_bool(key: str, default: bool) -> bool:
    return os.environ[key].lower() in ("1", "true") if key in os.environ else default


def get_num_cpus(*args: object, **kwargs: object) -> int:
    return int(machine.usable_cpus())


def decode(byte_str: bytes | None, allow_none: bool = False, encode_type: str = "utf-8") -> str:
    if isinstance(byte_str, bytes):
        return byte_str.decode(encode_type)
    if byte_str is None and allow_none:
        return ""
    raise ValueError(f"decode() takes bytes, not {byte_str!r}")


def import_attr(full_path: str) -> Any:
    module, _, name = full_path.rpartition(":" if ":" in full_path else ".")
    return getattr(importlib.import_module(module), name)


def get_or_create_event_loop() -> Any:
    import asyncio

    try:
        return asyncio.get_event_loop()
    except RuntimeError:
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        return loop


def build_address(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def parse_address(address: str) -> tuple[str, str] | None:
    host, colon, port = address.rpartition(":")
    return (host.strip("[]"), port) if colon else None


def get_localhost_ip() -> str:
    return "127.0.0.1"


def find_free_port(family: int = socket.AF_INET) -> int:
    with socket.socket(family) as sock:
        sock.bind(("localhost", 0))
        return int(sock.getsockname()[1])


def reset_ray_address(temp_dir: str | None = None) -> None:
    """Ray notes its latest cluster in a file. The alias keeps none."""


def record_library_usage(*args: object, **kwargs: object) -> None:
    """tinyray reports no usage."""


record_extra_usage_tag = record_library_usage


def client_mode_should_convert() -> bool:
    """Ray Client is never in use."""
    return False


def client_mode_hook(function: T) -> T:
    return function


client_mode_wrap = client_mode_hook
