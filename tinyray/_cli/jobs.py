"""`tinyray job`."""

from __future__ import annotations

import os
import shlex
import time

import click

import tinyray
from tinyray._cli.connection import address_option
from tinyray._cli.submissions import Submissions
from tinyray._cli.supervisor import NAMESPACE, Submission, Supervisor
from tinyray._cli.tables import echo_table, printable
from tinyray.exceptions import RayError
from tinyray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_START_SECONDS = 60


@click.group("job")
def job_command() -> None:
    """Run commands on a cluster, and look after them."""


@job_command.command("submit", context_settings={"allow_interspersed_args": False})
@address_option
@click.option("--no-wait", is_flag=True, help="Print the job's id and return.")
@click.argument("command", nargs=-1, required=True)
def _submit(address: str, no_wait: bool, command: tuple[str, ...]) -> None:
    """Run COMMAND on a node, with no shell, and show its output. Ctrl-C leaves it running."""
    jobs = Submissions(address)
    jobs.forget_old()
    job_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(3).hex()}"
    try:
        with tinyray.init(address, namespace=NAMESPACE, log_to_driver=False) as session:
            here = NodeAffinitySchedulingStrategy(session["node_id"], soft=True)
            supervisors = tinyray.remote(Supervisor).options(
                name=job_id, lifetime="detached", num_cpus=0, scheduling_strategy=here
            )
            tinyray.get(supervisors.remote(job_id, list(command)).ping.remote(), timeout=_START_SECONDS)
    except (OSError, RayError) as error:
        if jobs.get(job_id) is None:  # or it has merely ended already
            jobs.stop(job_id)
            raise click.ClickException(f"the job did not start: {error}") from None
    click.echo(job_id if no_wait else f"Job {job_id} has started.", err=not no_wait)
    if not no_wait:
        _show_output(jobs, job_id, follow=True)
        state = _find(jobs, job_id)
        if state.status != "SUCCEEDED":
            raise click.ClickException(f"job {job_id} is {state.status}: {printable(state.reason)}")


@job_command.command("list")
@address_option
def _list(address: str) -> None:
    """Show the submitted jobs, and the drivers that joined by themselves."""
    jobs = Submissions(address)
    rows = [
        (job_id, state.status, shlex.join(state.command), state.reason)
        for job_id in sorted(jobs.ids())
        if (state := jobs.get(job_id))
    ]
    rows += [
        (job.info.id, "RUNNING" if job.is_running else "ENDED", f"a driver, pid {job.info.driver.pid}", "")
        for job in jobs.drivers()
        if job.info.submission is None
    ]
    echo_table(("JOB", "STATUS", "COMMAND", "END"), rows)


@job_command.command("logs")
@address_option
@click.option("--follow", "-f", is_flag=True, help="Go on until the job ends.")
@click.argument("job")
def _logs(address: str, follow: bool, job: str) -> None:
    """Show what a submitted job and its workers have printed."""
    jobs = Submissions(address)
    _find(jobs, job)
    _show_output(jobs, job, follow=follow)


@job_command.command("stop")
@address_option
@click.argument("job")
def _stop(address: str, job: str) -> None:
    """End a job, and return when its workers are gone."""
    jobs = Submissions(address)
    if all(driver.info.id != job for driver in jobs.drivers()):
        _find(jobs, job)
    jobs.stop(job)
    click.echo(f"Job {job} has ended.")


def _find(jobs: Submissions, job_id: str) -> Submission:
    state = jobs.get(job_id)
    if state is None:
        raise click.ClickException(f"no job was submitted as {job_id!r}: see `tinyray job list`")
    return state


def _show_output(jobs: Submissions, job_id: str, *, follow: bool) -> None:
    for data in jobs.output(job_id, follow=follow):
        click.echo(data, nl=False)
