"""What a worker process is set up with before it takes any work."""

import re

from tinyray._model.record import Record

HOOK = "worker_process_setup_hook"
PACKAGE_SCHEME = "gcs://"  # uploaded, and named by its content
FILE_SCHEME = "file://"  # at that path on every node
CHUNK_BYTES = 4 << 20
INSTALLERS = ("pip", "uv")
INSTALL_MARGIN_SECONDS = 3  # in which a worker ends an overdue installer itself, and reports its output

# The loader, libc and the interpreter read these variables only when a program starts.
READ_AT_START = re.compile(r"PYTHON(?!PATH$).*|LD_.*|MALLOC_.*|GLIBC_TUNABLES|LANG|LC_.*")


class Environment(Record):
    """A `runtime_env` that is checked, has all that it inherits, and names nothing that is local."""

    text: str  # JSON with sorted keys, so that equal environments are equal
    setup_seconds: int
