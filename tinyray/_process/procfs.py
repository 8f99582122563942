"""What /proc says of this host's processes."""

import contextlib
import os
from pathlib import Path


def check_mounted() -> None:
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") == str(os.getpid()) and os.path.isdir("/proc/self/fd"):
            return
    raise OSError(
        "tinyray needs /proc, mounted for this process's own pid namespace, to share objects and to find "
        "its processes"
    )


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def read(pid: int, name: str) -> bytes:
    """One of a process's files. Empty if the process is gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def stat_fields(pid: int) -> list[bytes]:
    """Those after the name, so the first is the state, which proc(5) numbers 3."""
    return read(pid, "stat").rpartition(b")")[2].split()


def command_line(pid: int) -> list[str]:
    """Empty once it has exited."""
    return os.fsdecode(read(pid, "cmdline")).split("\0")[:-1]


def start_time(pid: int) -> int | None:
    """In clock ticks since the boot, or None once it has exited."""
    fields = stat_fields(pid)
    return None if not fields or fields[0] in (b"Z", b"X") else int(fields[19])


def shares_user_and_network(pid: int) -> bool:
    process = Path(f"/proc/{pid}")
    try:
        return process.stat().st_uid == os.geteuid() and (process / "ns/net").samefile("/proc/self/ns/net")
    except OSError:
        return False


def pid_space() -> str:
    """Names this boot of this host, or this container, outside which a pid means nothing."""
    check_mounted()
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:  # /proc may be mounted to show only processes
        boot = os.uname().nodename
    return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}"


def volunteer_for_oom_killer() -> None:
    """When memory runs out, the kernel then takes this process before the driver or the node."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
        score.write(b"1000")


def path_of(fd: int, pid: int | None = None) -> str:
    """The path by which processes on this host can open a descriptor's file."""
    return f"/proc/{pid or 'self'}/fd/{fd}"


def file_name(fd: int, pid: int | None = None) -> str:
    """Of a file that a process has open, by default this one."""
    return os.readlink(path_of(fd, pid))


def open_files() -> dict[int, str]:
    files = {}
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(FileNotFoundError):  # the listing's own descriptor is closed by now
            files[fd] = file_name(fd)
    return files


def mapped_files() -> set[str]:
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    return {line[line.index("/") :] for line in lines if "/" in line}


def other_threads() -> list[str]:
    """The names of this process's threads, apart from its first."""
    names = []
    for thread in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with contextlib.suppress(OSError):
            names.append(Path(f"/proc/self/task/{thread}/comm").read_text(errors="replace").strip())
    return names


def reopen(fd: int, flags: int, pid: int | None = None) -> int:
    """Open a process's file anew, even one that has no name."""
    return os.open(path_of(fd, pid), flags)
