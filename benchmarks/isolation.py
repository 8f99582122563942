"""Keeps what the benchmark starts away from the network, and within its reach."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
PR_SET_CHILD_SUBREAPER = 36
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def _libc(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*map(ctypes.c_ulong, arguments)):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def adopt_orphans() -> None:
    _libc("prctl", PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _enter_namespace() -> None:
    try:
        _libc("unshare", CLONE_NEWNET)
    except PermissionError:
        uid, gid = os.geteuid(), os.getegid()
        _libc("unshare", CLONE_NEWUSER | CLONE_NEWNET)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as sock:
        fcntl.ioctl(sock, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def leave_network() -> str | None:
    """Moves this process into a namespace that has only loopback, or returns why it cannot."""
    # There is no way back from half a namespace, so another process tries it first.
    trial = subprocess.run([sys.executable, "-I", __file__], capture_output=True, text=True, timeout=60)
    if trial.returncode:
        return trial.stderr.strip() or f"the attempt exited with code {trial.returncode}"
    _enter_namespace()
    return None


if __name__ == "__main__":
    try:
        _enter_namespace()
    except OSError as error:
        sys.exit(str(error))
