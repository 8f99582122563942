"""TCP addresses. A head's is `HOST:PORT`. All others are `HOST:PORT/NAME`, since ports are reused."""

from __future__ import annotations

import re
import socket
from typing import NamedTuple

LOOPBACK = "127.0.0.1"

_FORM = re.compile(r"(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})(?:/([0-9a-f]{16}))?", re.ASCII)


class TcpAddress(NamedTuple):
    host: str
    port: int
    name: str = ""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" + (self.name and f"/{self.name}")


def parse_address(text: str) -> TcpAddress:
    match = _FORM.fullmatch(text)
    if not match or not 0 < int(match[3]) < 65536:
        shown = text.rpartition("@")[2]  # a URL that was given by mistake may hold a password
        raise ValueError(f"an address has the form HOST:PORT, with a port up to 65535, not {shown!r}")
    return TcpAddress(match[1] or match[2], int(match[3]), match[4] or "")


def own_ip_towards(address: TcpAddress) -> str:
    """The IP address by which that host would know this one. No packet is sent."""
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_DGRAM)
        family, kind, _, _, target = min(found)  # IPv4 first
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            return str(probe.getsockname()[0])
    except (OSError, UnicodeError) as error:
        raise ConnectionError(f"cannot reach {address}: {error}") from None
