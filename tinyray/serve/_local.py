"""`_local_testing_mode`: each deployment is one instance in this process, with no cluster and no HTTP."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import weakref
from concurrent.futures import Future
from typing import Any

from tinyray.serve._calls import Arguments, Call, split_arguments
from tinyray.serve._context import ReplicaContext, ReplicaRank, RequestContext
from tinyray.serve._deployment import Application, Bound, flatten
from tinyray.serve._handle import DeploymentHandle
from tinyray.serve._handler import Handler
from tinyray.serve._packing import Code
from tinyray.serve._waiting import LoopThread, finished

_END = object()


def run_locally(root: Application, app: str) -> DeploymentHandle[Any]:
    handles: list[DeploymentHandle[Any]] = []

    def make_handle(bound: Bound) -> DeploymentHandle[Any]:
        start = functools.partial(_LocalCall, _LocalReplica(app, bound))
        handles.append(DeploymentHandle(app)._with(_deployment=bound.options.name, _start_locally=start))
        return handles[-1]

    flatten(root, make_handle)
    return handles[-1]


class _LocalReplica:
    """Its thread ends when its last handle has gone."""

    def __init__(self, app: str, bound: Bound) -> None:
        options = bound.options
        context = ReplicaContext(app, options.name, "local", "local", ReplicaRank(0), 1)
        self.handler = Handler(context, options.max_ongoing_requests)
        self.room = asyncio.Semaphore(options.max_ongoing_requests)
        self.thread = LoopThread(f"tinyray-serve-{options.name}")
        weakref.finalize(self, _close, self.handler, self.thread).atexit = False
        code = Code(bound.target, bound.args, bound.kwargs, options.user_config)
        self.thread.submit(self.handler.construct(code)).result()


def _close(handler: Handler, thread: LoopThread) -> None:
    thread.submit(handler.close()).add_done_callback(lambda _: thread.stop())


class _LocalCall(Call):
    def __init__(
        self, replica: _LocalReplica, method: str, model_id: str, is_stream: bool, arguments: Arguments
    ) -> None:
        super().__init__(method, model_id)
        self._replica = replica
        self._items: asyncio.Queue[Any] | None = asyncio.Queue(1) if is_stream else None
        self._is_wanted = True
        self._follow(replica.thread.submit(self._run(arguments)))

    async def _run(self, arguments: Arguments) -> Any:
        for place, value in arguments.items():
            if isinstance(value, Call):
                arguments[place] = await value.wait()
        handler, header = self._replica.handler, self.header
        with RequestContext(handler.context, header.request_id, header.route, header.model_id):
            async with self._replica.room:
                args, kwargs = split_arguments(arguments)
                if self._items is None:
                    return await handler.call(header.method, args, kwargs)
                async with contextlib.aclosing(await handler.stream(header.method, args, kwargs)) as items:
                    async for item in items:
                        if self._is_wanted:
                            await self._items.put(item)
                return None

    async def _take(self) -> Any:
        assert self._items
        if self._items.empty():
            taking = asyncio.create_task(self._items.get())
            ending = asyncio.create_task(finished(self.future))
            await asyncio.wait([taking, ending], return_when=asyncio.FIRST_COMPLETED)
            ending.cancel()
            if not taking.cancel():
                return taking.result()
        if self._items.empty() or self.future.cancelled():
            self.result()
            return _END
        return self._items.get_nowait()

    def _taken(self, future: Future[Any], end: type[Exception]) -> Any:
        if (item := future.result()) is _END:
            raise end
        return item

    def next_item(self) -> Any:
        return self._taken(self._replica.thread.submit(self._take()), StopIteration)

    async def await_item(self) -> Any:
        await finished(future := self._replica.thread.submit(self._take()))
        return self._taken(future, StopAsyncIteration)

    def let_run(self) -> None:
        self._is_wanted = False
        self._replica.thread.submit(self._take())  # the generator may be waiting for room in the queue
