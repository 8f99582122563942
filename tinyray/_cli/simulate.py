"""The command that runs the simulator."""

from __future__ import annotations

import gc
import resource
import time

import click

from tinyray._simulator.simulation import simulate


@click.command("simulate")
@click.option("--seeds", type=click.IntRange(1), help="How many seeds to run.  [default: 100]")
@click.option("--start", type=click.IntRange(0), help="The first of them.  [default: 0]")
@click.option("--seed", type=click.IntRange(0), help="Replay this one seed, and print its trace.")
@click.option("--nodes", type=click.IntRange(1), help="The cluster's size.  [default: 1 to 3, by seed]")
def simulate_command(seeds: int | None, start: int | None, seed: int | None, nodes: int | None) -> None:
    """Test tinyray itself: run simulated clusters through random faults."""
    if seed is not None and (seeds is not None or start is not None):
        raise click.UsageError("--seed replays one seed: leave out --seeds and --start")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # each node's store is one
    gc.freeze()
    if seed is not None:
        history = simulate(seed, nodes=nodes, traced=True)
        click.echo("\n".join(history.lines))
        raise SystemExit(history.violation is not None)
    chosen = range(start or 0, (start or 0) + (seeds or 100))
    size = f" --nodes {nodes}" if nodes else ""
    began = time.process_time()
    failures = 0
    for seed in chosen:
        if violation := simulate(seed, nodes=nodes).violation:
            failures += 1
            click.echo(f"{violation}\n    replay it with: tinyray simulate --seed {seed}{size}")
    seconds = time.process_time() - began
    click.echo(f"seeds {chosen[0]} to {chosen[-1]}: {failures} failed, in {seconds:.1f} s of CPU")
    raise SystemExit(failures > 0)
