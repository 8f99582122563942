"""Text for a terminal."""

from collections.abc import Mapping, Sequence

import click

IN_BYTES = ("memory", "object_store_memory")


def printable(text: str) -> str:
    """Users name resources and commands, and no name may steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def quantity(name: str, value: float) -> str:
    if name not in IN_BYTES:
        return f"{value:.12g}"
    return f"{value / 2**30:.2f}GiB" if value >= 2**30 else f"{value / 2**20:.1f}MiB"


def quantities(values: Mapping[str, float]) -> str:
    return " ".join(f"{name}={quantity(name, value)}" for name, value in values.items())


def echo_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
