"""Turns Ray's errors into tinyray's of the same name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import ray

from tinyray import exceptions
from tinyray._model.death import Death


def translated(error: BaseException) -> BaseException:
    if isinstance(error, ray.exceptions.RayTaskError):
        cause = error.cause
        while isinstance(cause, exceptions.RayTaskError | ray.exceptions.RayTaskError):
            cause = cause.cause
        ours = exceptions.RayTaskError(vars(error).get("function_name", ""), str(error), translated(cause))
        return ours.as_instanceof_cause()
    if isinstance(error, ray.exceptions.ActorDiedError):
        death = Death("constructor_failed") if error.actor_init_failed else None
        return exceptions.ActorDiedError(str(error), error.actor_id, death)
    if isinstance(error, ray.exceptions.ActorHandleNotFoundError):
        return ValueError(str(error))
    if not isinstance(error, ray.exceptions.RayError):
        return error
    name = next(base.__name__ for base in type(error).__mro__ if hasattr(exceptions, base.__name__))
    same: BaseException = getattr(exceptions, name)(str(error))
    return same


@contextlib.contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.AsyncioActorExit:  # how `exit_actor` tells Ray, which must recognise it
        raise
    except ray.exceptions.RayError as error:
        raise translated(error) from None
