"""The state API's records as tables."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import click

from tinyray._cli.tables import echo_table, quantities
from tinyray._wire.messages import Row

_COLUMNS = {
    "nodes": "node_id state node_ip pid is_head_node resources_available resources_total",
    "jobs": "job_id status driver_pid ray_namespace",
    "workers": "worker_id pid state class_name running resources in_flight_tasks exit",
    "actors": "actor_id class_name name state pid num_restarts death_cause",
    "tasks": "task_id name state attempt_number worker_pid owner_pid error_type",
    "objects": "object_id object_size task_status pid reference_type",
    "placement_groups": "placement_group_id name state strategy bundles",
    "events": "time_ms kind id state pid message",
    "leases": "state holder_pid actor_id worker_id required_resources backlog",
}


def echo_records(kind: str, rows: Sequence[Row]) -> None:
    columns = _COLUMNS[kind].split()
    if rows:
        header = [column.upper().removesuffix("_MS") for column in columns]
        echo_table(header, [[cell(column, row[column]) for column in columns] for row in rows])
    else:
        click.echo(f"No {kind.replace('_', ' ')}.")


def cell(column: str, value: Any) -> str:
    if value is None:
        return "-"
    if column == "exit":
        return f"asked by {value['asked_by']}; step {value['step']}; {value['seconds_left']:.1f} s left"
    if column == "death_cause":
        return _one_line(value["message"])
    if column == "time_ms":
        return time.strftime("%H:%M:%S", time.localtime(value / 1000))
    if column == "bundles":
        return "; ".join(cell("", bundle["unit_resources"]) for bundle in value)
    if isinstance(value, dict):
        is_of_node = column.startswith("resources_")
        return quantities(
            {name: n for name, n in value.items() if not (is_of_node and name.startswith("node:"))}
        )
    return ", ".join(value) if isinstance(value, list) else _one_line(str(value))


def _one_line(text: str) -> str:
    """A traceback's last line says the most."""
    first, *rest = text.strip().split("\n")
    return " ".join([first.rstrip(), *rest[-1:]])
