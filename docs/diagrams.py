"""Redraws the state diagrams in architecture.md from the tables that the code checks itself against."""

import re
from pathlib import Path

from tinyray._core_worker import task
from tinyray._gcs import actor
from tinyray._raylet import lease, workers

PAGE = Path(__file__).with_name("architecture.md")
TABLES = {
    "A task, in `_core_worker/task.py`": task.TRANSITIONS,
    "An actor, in `_gcs/actor.py`": actor.TRANSITIONS,
    "A worker, in `_raylet/workers.py`": workers.TRANSITIONS,
    "A lease, in `_raylet/lease.py`": lease.TRANSITIONS,
}


def redrawn(page: str) -> str:
    diagrams = ""
    for title, table in TABLES.items():
        arrows = "".join(f"    {state.name} --> {after.name}\n" for state in table for after in table[state])
        diagrams += f"{title}:\n\n```mermaid\nstateDiagram-v2\n    direction LR\n{arrows}```\n\n"
    return re.sub(r"(?s)(?<=<!-- diagrams -->\n).*(?=<!-- end of diagrams -->)", f"\n{diagrams}", page)


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text()))
