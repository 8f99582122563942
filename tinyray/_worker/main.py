"""Where a freshly forked worker begins."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import time
from collections.abc import Callable
from random import Random
from typing import NoReturn, TypeVar

from tinyray._core_worker import current
from tinyray._core_worker.core_worker import CoreWorker
from tinyray._core_worker.identity import Identity
from tinyray._model.claims import Claims
from tinyray._model.members import JobInfo, Peer
from tinyray._model.specs import WorkerBoot
from tinyray._process import gpu, keeper, notes
from tinyray._wire import messages as m
from tinyray._wire.background import Background
from tinyray._wire.codec import decode
from tinyray._wire.directory import Directory
from tinyray._wire.loop import Loop
from tinyray._wire.rpc import Caller, serve, transport_towards
from tinyray._worker import diagnostics
from tinyray._worker.runner import MainThread
from tinyray._worker.serving import serve as serve_calls

M = TypeVar("M", bound=MainThread)

_COVERAGE_VARIABLE = "_TINYRAY_COVERAGE"  # the pytest plugin sets it


def main(shared_fd: int) -> NoReturn:
    boot = _read_boot(shared_fd)
    _work(boot, shared_fd, _prepare(boot))


def warm_up(boot_fd: int) -> Callable[[int], NoReturn]:
    """In a template. Return what each of its workers runs in the place of `main`."""
    from tinyray._worker import warm

    first = _read_boot(boot_fd)
    os.close(boot_fd)
    scratch = _prepare(first)
    _install_alias_if_used(first.job)
    warm.load(first.warm_imports)

    def start(shared_fd: int) -> NoReturn:
        warm.after_fork()
        _enter_folders(first.job)
        _work(_read_boot(shared_fd), shared_fd, scratch)

    return start


def start_again(shared_fd: int, boot_fd: int, scratch: str) -> NoReturn:
    """After an exec, which kept the variables and the directory."""
    boot = _read_boot(boot_fd)
    os.close(boot_fd)
    os.set_inheritable(shared_fd, False)
    keeper.set_name(b"tinyray-worker")
    _work(boot, shared_fd, scratch, may_start_again=False)


def _prepare(boot: WorkerBoot) -> str:
    """Set all that libraries read as they load. Return the node's scratch directory."""
    scratch = os.environ.pop(keeper.SCRATCH_VARIABLE)
    _use_jobs_environment(boot.job)
    os.environ.setdefault("OMP_NUM_THREADS", str(boot.thread_limit))
    if boot.node.visible_gpus is not None and gpu.visible() != boot.node.visible_gpus:
        os.environ[gpu.VARIABLE] = ",".join(boot.node.visible_gpus)  # and not the driver's
    if boot.job.environment:
        from tinyray._worker import runtime_env

        runtime_env.set_variables(boot.job.environment)
    if boot.gpu_ids:
        os.environ[gpu.VARIABLE] = ",".join(gpu.names_of(boot.gpu_ids, boot.node, boot.job.environment))
    return scratch


def _install_alias_if_used(job: JobInfo) -> None:
    if job.is_aliased:
        importlib.import_module("tinyray._compat.alias").install()  # this host's own, wherever that is


def _read_boot(shared_fd: int) -> WorkerBoot:
    boot: WorkerBoot = decode(os.pread(shared_fd, os.fstat(shared_fd).st_size, 0))
    return boot


def _work(boot: WorkerBoot, shared_fd: int, scratch: str, *, may_start_again: bool = True) -> NoReturn:
    notes.start_notes(shared_fd)
    _install_alias_if_used(boot.job)
    loop = Background(on_crash=lambda: os._exit(1)).loop  # without that thread it can answer nobody
    runner = loop.run(join, loop, boot, Claims(functools.partial(os.lseek, shared_fd)), _runner_for(boot))
    core = current.worker = runner.core
    diagnostics.set_up(runner, shared_fd)
    if boot.job.environment:
        from tinyray._worker import runtime_env

        runtime_env.set_up_or_exit(core, boot, shared_fd if may_start_again else None, scratch)
        loop.spawn(core.directory.tell_node, boot.node.ref, m.RegisterWorker(core.me.peer))
    if configuration := os.environ.get(_COVERAGE_VARIABLE):
        from tinyray._worker.coverage import measure

        measure(runner, configuration)
    runner.take_over_process(shared_fd)
    serve_calls(runner)


def _runner_for(boot: WorkerBoot) -> Callable[[CoreWorker, Claims], MainThread]:
    if boot.call_rules is None:
        return MainThread
    from tinyray._worker.call_faults import FaultyMainThread

    return functools.partial(FaultyMainThread, address=boot.call_rules[0], flag_path=boot.call_rules[1])


def _use_jobs_environment(job: JobInfo) -> None:
    """The spawner's environment is that of whoever started it, perhaps long ago or for another job."""
    if job.variables is not None and job.variables != (inherited := dict(os.environ)):
        for name in inherited.keys() - job.variables.keys():
            del os.environ[name]
        os.environ.update(job.variables.items() - inherited.items())
        time.tzset()
    sys.path[:] = [*job.sys_path, *(entry for entry in sys.path if entry not in job.sys_path)]
    _enter_folders(job)


def _enter_folders(job: JobInfo) -> None:
    with contextlib.suppress(OSError):
        os.chdir(job.directory)
    # The spawner's cached listings may be out of date. Those of libraries are kept, since they are slow.
    for entry in job.sys_path:
        if not entry.startswith((f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")):
            sys.path_importer_cache.pop(entry, None)


async def join(
    loop: Loop, boot: WorkerBoot, claims: Claims, make_runner: Callable[[CoreWorker, Claims], M]
) -> M:
    transport = transport_towards(loop, boot.gcs_address, boot.node.ip, boot.node.ref.address)
    control, calls = transport.listen(), transport.listen()
    peer = Peer(boot.worker_id, boot.job.id, boot.node.ref, os.getpid(), control.address, calls.address)
    directory = Directory(Caller(loop, transport, Random()), boot.gcs_address)
    core = CoreWorker(Identity(peer, boot.node, boot.job, boot.settings), loop, directory, transport)
    runner = make_runner(core, claims)
    loop.spawn(serve, control, runner.handlers())
    loop.spawn(calls.serve, runner.serve_channel)
    if not boot.job.environment:
        loop.spawn(directory.tell_node, boot.node.ref, m.RegisterWorker(peer))
    return runner
