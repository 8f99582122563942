"""For `_dashboard/server.py`."""

from tinyray._process.forks import closed_in_forks as closed_in_forks
