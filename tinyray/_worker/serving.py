"""A worker's life: it runs tasks, or becomes an actor and runs its calls, and then exits."""

from __future__ import annotations

from typing import NoReturn

from tinyray._wire import messages as m
from tinyray._worker.concurrency import serve_on_threads
from tinyray._worker.runner import MainThread, exit_request_in


def serve(main: MainThread) -> NoReturn:
    try:
        main.serve_one_at_a_time()
        if (request := main.construction) and not main.is_exiting:
            main.construction = None
            _host_actor(main, request)
    except BaseException as error:  # from a signal handler of the user's, between calls
        if request_to_exit := exit_request_in(error.__cause__ or error):
            main.obey_exit(request_to_exit)
            main.inbox.running.clear()  # whoever would have answered them has been unwound
        else:
            raise
    main.leave()


def _host_actor(main: MainThread, request: m.ConstructActor) -> None:
    spec, me = request.spec, main.core.me
    me.actor, me.on_blocked = (spec, request.incarnation), None  # an actor keeps its CPUs
    main.executor.enter_lease(request.terms)
    if spec.async_backend:
        from tinyray._worker.async_actors import host

        host(main, request)
        return
    with main.constructing(request):
        main.executor.construct(spec.code, request.arguments)
    if main.executor.instance is not None and (spec.max_concurrency > 1 or spec.concurrency_groups):
        serve_on_threads(main, spec)
    else:
        main.serve_one_at_a_time()
