"""Programs whose steps are picked at random as they run.

None can deadlock: work depends only on older refs, and a wait inside a program has a timeout.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import AsyncGenerator
from random import Random
from typing import Any, NamedTuple, cast

import trio

from tinyray._core_worker.ref import ObjectRef
from tinyray._core_worker.scopes import current_call
from tinyray._model.groups import Strategy
from tinyray._model.payloads import INLINE_LIMIT
from tinyray._model.resources import Affinity, Demand, GroupSlot, to_shape
from tinyray._simulator.holder import Handle
from tinyray._simulator.user import NOTHING, ONE_CPU, User
from tinyray._simulator.worker import ExitActor, ProgramError
from tinyray._wire import messages as m
from tinyray._worker.inbox import Call
from tinyray.exceptions import RayError

_LARGE = bytes(INLINE_LIMIT + 1)
_MOST_NESTED_STEPS = 4
_PAUSES = (0.001, 0.005, 0.02, 0.1)
_SLOT = Demand(to_shape({"slot": 1}))
_NAMES = ("north", "south")
_ENDINGS = ("return", "return", "sleep", "long", "long", "raise", "large", "refs", "refs", "exit")


class Style(NamedTuple):
    """How often each kind of step is taken. Each seed leaves some out, which lets the others go deeper."""

    weights: tuple[int, ...]

    @classmethod
    def pick(cls, random: Random) -> Style:
        return cls(tuple(usual * random.choice((0, 1, 1, 3)) + (usual > 3) for usual in _STEPS.values()))


async def random_steps(user: User, style: Style, steps: int) -> None:
    for step in user.world.random.choices(list(_STEPS), style.weights, k=steps):
        await user.process.scheduled()
        with contextlib.suppress(RayError):
            await step(user, style, min(steps // 3, _MOST_NESTED_STEPS))
        user.checkers.check_held(user)


async def work(user: User, style: Style, steps: int, ending: str, *things: object) -> object:
    _keep(user, things)
    await random_steps(user, style, steps)
    if ending == "sleep":
        await _pause(user, style, 0)
    elif ending == "long":
        await user.world.long_tasks_end.wait()
    elif ending == "raise":
        raise ProgramError
    elif ending == "exit" and user.core.me.actor:
        raise ExitActor
    return _some_value(user) if ending == "refs" else _LARGE if ending == "large" else None


async def produce(
    user: User, style: Style, length: int, ending: str, *things: object
) -> AsyncGenerator[object, None]:
    """How it ends is an argument, so that every attempt yields as many items."""
    _keep(user, things)
    random = user.world.random
    for index in range(length):
        await user.process.scheduled()
        if random.random() < 0.3:
            await _pause(user, style, 0)
        yield index, _some_value(user) if random.random() < 0.5 else _LARGE
    if ending == "raise once" and (call := current_call.get()) and not cast(Call, call).attempt:
        raise ProgramError
    await work(user, style, 0, ending)


async def construct(user: User, style: Style, hook_seconds: float, ending: str, *things: object) -> None:
    user.exit_hook_seconds = hook_seconds
    await work(user, style, 0, ending, *things)


async def do_nothing(user: User) -> None: ...


def _keep(user: User, value: object) -> None:
    if isinstance(value, Handle):
        user.handles.append(value)
    elif isinstance(value, ObjectRef):
        user.refs.append(value)
    elif isinstance(value, list | tuple):
        for item in value:
            _keep(user, item)


def _some_value(user: User) -> list[object]:
    random = user.world.random
    held = [*user.refs, *user.handles]
    return [*random.sample(held, min(len(held), random.randint(0, 2))), random.random() < 0.3 and _LARGE]


def _some_arguments(user: User) -> list[object]:
    """Refs inside a value are borrowed. One that is an argument by itself is waited for."""
    random = user.world.random
    return [_some_value(user), *random.sample(user.refs, bool(user.refs) and random.random() < 0.3)]


def _some_demand(user: User, usual: Demand) -> Demand:
    random = user.world.random
    if user.groups and random.random() < 0.5:
        return usual.replace(group=GroupSlot(random.choice(user.groups), random.randint(-1, 1), False))
    if random.random() < 0.1:
        return usual.replace(spread=True)
    if random.random() < 0.3:
        return Demand(affinity=Affinity(random.choice(user.world.nodes).id, soft=random.random() < 0.5))
    return _SLOT if random.random() < 0.3 else usual


async def _submit(user: User, style: Style, steps: int) -> None:
    random = user.world.random
    ref = await user.submit(
        work,
        style,
        random.randint(0, steps),
        random.choice(_ENDINGS),
        *_some_arguments(user),
        demand=_some_demand(user, ONE_CPU),
        retries=random.randint(0, 1),
        retry_exceptions=random.random() < 0.2,
        max_calls=random.random() < 0.1,
    )
    user.refs.append(ref)


async def _submit_burst(user: User, style: Style, steps: int) -> None:
    """Short tasks go in batches. A driver sends longer ones ahead, and takes them back."""
    random = user.world.random
    retries, are_short = random.randint(0, 1), random.random() < 0.5
    for _ in range(5):
        if are_short:
            ref = await user.submit(do_nothing, retries=retries)
        else:
            ending = random.choice(("sleep", "sleep", "large", "refs", "long"))
            ref = await user.submit(work, style, 0, ending, retries=retries)
    user.refs.append(ref)


async def _generate(user: User, style: Style, steps: int) -> None:
    random = user.world.random
    actor = random.choice(user.handles) if user.handles and random.random() < 0.5 else None
    length, ending = random.randint(0, 5), random.choice(("return",) * 3 + ("long", "raise", "raise once"))
    await user.generate(
        actor or _some_demand(user, ONE_CPU),
        produce,
        length,
        *(style, length, ending, *_some_arguments(user)),
        retries=int(ending == "raise once" or random.random() < 0.5),
        retry_exceptions=ending == "raise once" or random.random() < 0.2,
        backpressure=random.choice((0, 1, 1, 2)),
        concurrency_group=_some_group(user, actor),
    )
    if random.random() < 0.5:
        await _read(user, style, steps)


async def _read(user: User, style: Style, steps: int) -> None:
    """Take some of a generator's items, and then perhaps give up on it."""
    random = user.world.random
    if not user.generators:
        return
    generator = random.choice(user.generators)
    for _ in range(random.randint(1, 3)):
        if item := await user.next(generator, timeout=0.1):
            user.refs.append(item[0])
            _keep(user, await user.get_item(*item, timeout=0.2))
    if (luck := random.random()) < 0.25:
        user.cancel(generator.done, force=luck < 0.05)
    elif luck < 0.5 and generator in user.generators:
        user.generators.remove(generator)


async def _leave_unread(user: User, style: Style, steps: int) -> None:
    """A nursery's body ends while back-pressure holds its generator."""
    async with user.nursery(timeout=0.2):
        await user.generate(NOTHING, produce, 3, style, 3, "return", backpressure=1)
        await _pause(user, style, steps)


def _some_group(user: User, actor: Handle | None) -> str:
    return user.world.random.choice(list(actor.limits)) if actor and actor.limits else ""


async def _get_if_exists(user: User, style: Style, steps: int) -> None:
    """Often just as the last handle goes, when the name still leads to the old actor."""
    name = user.world.random.choice(_NAMES)
    await _create(user, style, steps, name)
    if user.handles and user.world.random.random() < 0.4:
        user.handles.pop()
        await _create(user, style, steps, name)


async def _create(user: User, style: Style, steps: int, name: str | None = None) -> None:
    random = user.world.random
    create: Any = functools.partial(user.get_if_exists, name) if name else user.create
    handle = await create(
        construct,
        style,
        random.choice((0, 0.01, math.inf)),
        random.choice(("return",) * 5 + ("sleep", "long", "raise")),
        *_some_arguments(user),
        demand=_some_demand(user, NOTHING),
        max_restarts=random.choice((0, 0, 2)),
        max_concurrency=random.choice((1, 1, 3)),
        concurrency_groups=random.choice(((), (), (("io", 1), ("compute", 2)))),
        detached=random.random() < 0.15,
    )
    user.handles.append(handle)


async def _call(user: User, style: Style, steps: int) -> None:
    random = user.world.random
    if not user.handles:
        return await _create(user, style, steps)
    arguments = (style, random.randint(0, steps), random.choice(_ENDINGS), *_some_arguments(user))
    actor, retries = random.choice(user.handles), random.randint(0, 1)
    for _ in range(2 if actor.limits else 0):  # so that some group is often full
        await user.call(actor, work, style, 0, "long", concurrency_group=_some_group(user, actor))
    ref = await user.call(
        actor, work, *arguments, retries=retries, concurrency_group=_some_group(user, actor)
    )
    return user.refs.append(ref)


async def _kill(user: User, style: Style, steps: int) -> None:
    random = user.world.random
    if not user.handles:
        await _create(user, style, steps)
    victim = random.choice(user.handles)
    if random.random() < 0.6:  # or nearly every victim would still be waiting for its worker
        await user.get(await user.call(victim, do_nothing), timeout=0.2)
    grace = random.choice((0, 0, 0.05, 0.3))
    await user.kill(victim, grace, final=random.random() < 0.7, wait=random.random() < 0.3)


async def _cancel(user: User, style: Style, steps: int) -> None:
    random = user.world.random
    if user.refs:
        victim = random.choice(user.refs)
        if random.random() < 0.6:  # so that it has often started
            await _pause(user, style, steps)
        user.cancel(victim, force=random.random() < 0.4, recursive=random.random() < 0.7)


async def _put(user: User, style: Style, steps: int) -> None:
    user.refs.append(await user.put(_some_value(user)))
    for _ in range(4 if user.world.can_spill else 0):  # enough to spill, and no two alike
        user.refs.append(await user.put(_LARGE + user.world.random.randbytes(4)))


async def _get(user: User, style: Style, steps: int) -> None:
    if user.refs:
        _keep(user, await user.get(user.world.random.choice(user.refs), timeout=0.2))


async def _drop(user: User, style: Style, steps: int) -> None:
    random = user.world.random
    if held := (user.handles if random.random() < 0.3 else user.refs):
        del held[random.randrange(len(held))]


async def _pause(user: User, style: Style, steps: int) -> None:
    await trio.sleep(user.world.random.choice(_PAUSES))


async def _reserve(user: User, style: Style, steps: int) -> None:
    random = user.world.random
    if user.groups and random.random() < 0.5:
        await user.core.ask(m.RemoveGroup(random.choice(user.groups)))
    else:
        strategy: Strategy = "PACK" if random.random() < 0.5 else "SPREAD"
        user.groups.append(await user.create_group(strategy, ONE_CPU.shape, ONE_CPU.shape))


async def _nest(user: User, style: Style, steps: int) -> None:
    async with user.nursery(timeout=0.2):
        await random_steps(user, style, steps)


_STEPS = {
    _submit: 4,
    _submit_burst: 2,
    _create: 2,
    _call: 3,
    _generate: 2,
    _read: 1,
    _leave_unread: 1,
    _get_if_exists: 1,
    _kill: 2,
    _cancel: 2,
    _put: 2,
    _get: 2,
    _drop: 3,
    _pause: 4,
    _nest: 2,
    _reserve: 1,
}
