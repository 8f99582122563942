"""The errors that tinyray raises, under the names and in the hierarchy that Ray gives them."""

from __future__ import annotations

import contextlib as _contextlib
import functools as _functools
import pickle as _pickle
import types as _types
import typing as _typing

if _typing.TYPE_CHECKING:
    from tinyray._model.death import Death


class RayError(Exception):
    """The base of every error that the runtime itself reports."""


class RaySystemError(RayError):
    """The runtime could not do its part: the session ended, or a value would not unpickle."""


class HeadUnreachableError(RaySystemError):
    """The cluster's head is gone, or stayed silent for `head_timeout` seconds."""


class StorageUnavailableError(RaySystemError):
    """The head could not store a change within `head_timeout`. It may yet take effect."""


class UnserializableException(RayError):
    """A task's exception could not be rebuilt in this process. The message holds its traceback."""


class RayTaskError(RayError):
    """A task or method raised. What `get` raises is also an instance of the class of `cause`."""

    def __init__(self, function_name: str, traceback_str: str, cause: BaseException) -> None:
        super().__init__(function_name, traceback_str, cause)
        self.function_name = function_name
        self.traceback_str = traceback_str
        self.cause = cause

    def __str__(self) -> str:
        return self.traceback_str

    def __reduce__(self) -> tuple[_typing.Any, ...]:
        from tinyray._objects.serialization import dump_code  # which obeys register_serializer

        # The cause travels as bytes, so that the traceback arrives even when the cause cannot.
        try:
            cause = dump_code(self.cause)
        except Exception as error:
            cause = _pickle.dumps(RayError(f"{type(self.cause).__name__} isn't serializable: {error}"))
        return _restore_task_error, (self.function_name, self.traceback_str, cause)

    def as_instanceof_cause(self) -> BaseException:
        """This error as one that an `except` clause for the cause's class also catches."""
        cause = self.cause
        if isinstance(self, type(cause)):
            return self
        try:
            error = _copy_as(_joint_class(type(cause)), cause)  # type: ignore[arg-type]
            vars(error).update(vars(self))
        except Exception:  # the cause's class is final, or has a layout of its own
            return self
        return error


@_functools.lru_cache(maxsize=256)
def _joint_class(cause_class: type[BaseException]) -> type[BaseException]:
    def from_cause(self: BaseException, name: str) -> object:
        if name not in vars(self) and "cause" in vars(self):
            return getattr(vars(self)["cause"], name)
        raise AttributeError(name)

    name = f"RayTaskError({cause_class.__name__})"
    return type(name, (RayTaskError, cause_class), {"__module__": __name__, "__getattr__": from_cause})


def _copy_as(cls: type[BaseException], source: BaseException) -> BaseException:
    """Copy an exception without running constructors, whose signatures could be anything."""
    builtin = next(base for base in type(source).__mro__ if base.__module__ == "builtins")
    arguments = (source.message, source.exceptions) if isinstance(source, BaseExceptionGroup) else ()
    try:
        copy: BaseException = builtin.__new__(cls, *arguments)
    except TypeError:
        copy = cls.__new__(cls, *arguments)
    copy.args = source.args
    vars(copy).update(vars(source))
    for base in type(source).__mro__:
        for slot in vars(base).values():
            if isinstance(slot, _types.MemberDescriptorType):  # such as OSError.errno
                with _contextlib.suppress(AttributeError, TypeError):
                    slot.__set__(copy, slot.__get__(source))
    return copy


def _restore_task_error(function_name: str, traceback_str: str, cause: bytes) -> BaseException:
    try:
        restored = _pickle.loads(cause)
    except Exception as error:
        return UnserializableException(
            f"this exception would not unpickle ({type(error).__name__}: {error}):\n{traceback_str}"
        )
    return RayTaskError(function_name, traceback_str, restored).as_instanceof_cause()


class TaskCancelledError(RayError):
    """The task was cancelled."""


class WorkerCrashedError(RayError):
    """The task's worker died, and no retry was left."""


class NodeDiedError(WorkerCrashedError):
    """The task's node died, and no retry was left."""


class OutOfMemoryError(RayError):
    """Ray's memory monitor killed the worker. Only the Ray engine raises it."""


class TaskUnschedulableError(RayError):
    """The task is pinned to a place where it can never run."""


class ActorUnschedulableError(RayError):
    """The actor is pinned to a place where it can never run."""


class TaskPlacementGroupRemoved(RayError):
    """The placement group was removed before the task could run in it, or before it was ready."""


class ActorPlacementGroupRemoved(RayError):
    """The placement group was removed before the actor could start in it."""


class RuntimeEnvSetupError(RayError):
    """A `runtime_env` could not be packed, or a worker could not be set up with it."""


class PendingCallsLimitExceeded(RayError):
    """This process already has `max_pending_calls` unfinished calls on the actor."""


class RayActorError(RayError):
    """A call failed because of what happened to its actor."""

    may_have_run = True
    """False if the call was never sent, so that it is safe to send it to another actor."""

    def __init__(self, message: str = "the actor failed", actor_id: str | None = None) -> None:
        super().__init__(message)
        self.actor_id = actor_id


class ActorDiedError(RayActorError):
    """The actor is dead for good. `death` tells how it ended."""

    def __init__(
        self, message: str = "the actor died", actor_id: str | None = None, death: Death | None = None
    ) -> None:
        super().__init__(message, actor_id)
        self.death = death

    @property
    def actor_init_failed(self) -> bool:
        return self.death is not None and self.death.cause == "constructor_failed"


class ActorUnavailableError(RayActorError):
    """The call was lost and may have run. The actor is alive or restarting, so a later call can work."""


class ActorAlreadyExistsError(ValueError, RayError):
    """A live actor in this namespace has that name."""


class GetTimeoutError(RayError, TimeoutError):
    """`get` ran out of time. The task goes on."""


class ObjectStoreFullError(RayError):
    """Live objects leave no room in the node's store."""


class OutOfDiskError(ObjectStoreFullError):
    """The node's store is full, and so is the disk that it spills to."""


class ObjectRefStreamEndOfStreamError(RayError):
    """A generator has no more items."""


class ObjectLostError(RayError):
    """No copy of the object is left."""


class ObjectReconstructionFailedError(ObjectLostError):
    """The object is lost, and its task cannot be run again."""


class OwnerDiedError(ObjectLostError):
    """The process that created the ref died, and the object with it."""
