"""The errors that tinyray raises, under the names and in the hierarchy that Ray gives them."""

from __future__ import annotations

import contextlib as _contextlib
import functools as _functools
import pickle as _pickle
import types as _types
import typing as _typing

from tinyray import _differences
from tinyray._boundary import is_interrupt as _is_interrupt


@_differences.may_have("from_bytes")
class RayError(Exception):
    """The base of every error that the runtime itself reports."""

    def __init__(self, *args: object, **more: object) -> None:
        text = _differences.process.differences.take_error_keywords(self, more) if more else ()
        super().__init__(*(text or args), **more)

    def __str__(self) -> str:
        heading = _differences.process.differences.error_heading(self)
        return ": ".join(filter(None, [heading, super().__str__()]))

    if not _typing.TYPE_CHECKING:  # or a type checker would allow any attribute

        def __getattr__(self, name: str) -> object:
            return _differences.extra_attribute(self, type(self), name)


class RaySystemError(RayError):
    """The runtime could not do its part: the session ended, or a value would not unpickle."""


class HeadUnreachableError(RaySystemError):
    """The cluster's head is gone, or stayed silent for `head_timeout` seconds."""


class StorageUnavailableError(RaySystemError):
    """The head could not store a change within `head_timeout`. It may yet take effect."""


class UnserializableException(RayError):
    """A task's exception could not be rebuilt in this process. The message holds its traceback."""


_dump_cause: _typing.Callable[[object], bytes] = _pickle.dumps


def _pickle_causes_with(dump: _typing.Callable[[object], bytes]) -> None:
    """The serializer, which is built on this module, hands in its own pickler."""
    global _dump_cause
    _dump_cause = dump


class RayTaskError(RayError):
    """A task or method raised. What `get` raises is also an instance of the class of `cause`."""

    def __init__(self, function_name: str, traceback_str: str, cause: BaseException, **more: object) -> None:
        super().__init__(function_name, traceback_str, cause, **more)
        self.function_name = function_name
        self.traceback_str = traceback_str
        self.cause = cause

    def __str__(self) -> str:
        return self.traceback_str

    def __reduce__(self) -> tuple[_typing.Any, ...]:
        """Each cause travels as bytes of its own, so that the traceback arrives even when a cause cannot."""
        causes = []
        for cause in _chain(self.cause):
            try:
                causes.append(_dump_cause(cause))
            except Exception as error:
                if _is_interrupt(error):
                    raise
                causes.append(_pickle.dumps(RayError(f"{type(cause).__name__} isn't serializable: {error}")))
        return _restore_task_error, (self.function_name, self.traceback_str, *causes)

    def as_instanceof_cause(self) -> BaseException:
        """This error as one that an `except` clause for the cause's class also catches.

        If that class allows no subclass, it is the cause itself, with the traceback as a note.
        """
        cause = self.cause
        if type(cause) in (Exception, BaseException):
            self.args = cause.args
            vars(self).update(vars(cause) | vars(self))
        if isinstance(self, type(cause)) or not isinstance(cause, BaseException):
            return self
        try:
            error = _copy_as(_joint_class(type(cause)), cause)  # type: ignore[arg-type]
        except Exception as problem:
            if _is_interrupt(problem):
                raise
            if self.traceback_str not in (notes := vars(cause).get("__notes__", [])):
                vars(cause)["__notes__"] = [*notes, self.traceback_str]
            return cause
        vars(error).update(vars(self))
        return error


def _chain(error: BaseException) -> list[BaseException]:
    """It and what it was raised from, up to another task's error, which brings its own chain."""
    chain = [error]
    while not isinstance(chain[-1], RayTaskError):
        link = getattr(chain[-1], "__cause__", None)
        if link is None or id(link.cause if isinstance(link, RayTaskError) else link) in map(id, chain):
            break
        chain.append(link)
    return chain


class _Joint:
    """The first base of a class that is both a `RayTaskError` and the user's."""

    # These hide properties of the same names in the user's class.
    cause = function_name = traceback_str = None

    def __init_subclass__(cls) -> None:
        """The user's hook is not run: it may want arguments, or enter this class in a registry."""

    def __getattr__(self, name: str) -> object:
        if "cause" in vars(self):
            with _contextlib.suppress(AttributeError):
                return getattr(vars(self)["cause"], name)
        return _differences.extra_attribute(self, type(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        # Not the user's, which may be frozen: `contextlib` sets the `__traceback__` of whatever passes.
        BaseException.__setattr__(self, name, value)
        if name in vars(self) and name != "cause" and "cause" in vars(self):
            vars(vars(self)["cause"])[name] = (
                value  # the cause is what is pickled if a task raises this again
            )


@_functools.lru_cache(maxsize=256)
def _joint_class(cause_class: type[BaseException]) -> type[BaseException]:
    names = {"__module__": __name__, "__reduce_ex__": object.__reduce_ex__, "__init__": cause_class.__init__}

    def new(cls: type[BaseException], *args: object, **kwargs: object) -> BaseException:
        """`type(error)(...)` makes the user's class. Only a subclass, as Ray makes, gets its own."""
        return cause_class(*args, **kwargs) if cls.__bases__[0] is _Joint else _blank(cls, *args)

    if not _is_compiled(cause_class):
        names["__new__"] = new
    return type(f"RayTaskError({cause_class.__name__})", (_Joint, RayTaskError, cause_class), names)


def _copy_as(cls: type[BaseException], source: BaseException) -> BaseException:
    """Copy an exception without running its Python constructors, whose signatures could be anything."""
    copy = _construct_as(cls, source) if _is_compiled(type(source)) else _blank(cls, *_group_parts(source))
    _set_fields(copy, _fields(source))
    vars(copy).update(vars(source))
    BaseException.__setattr__(copy, "__cause__", source.__cause__)
    BaseException.__setattr__(copy, "__suppress_context__", source.__suppress_context__)
    return copy


def _is_compiled(cls: type) -> bool:
    """Whether an extension module's constructor sets state that Python cannot reach."""
    constructors = (
        vars(base).get(name)
        for base in cls.__mro__
        if base.__module__ != "builtins"
        for name in ("__new__", "__init__")
    )
    return any(isinstance(c, _types.BuiltinFunctionType | _types.WrapperDescriptorType) for c in constructors)


def _construct_as(cls: type[BaseException], source: BaseException) -> BaseException:
    """Make an instance of the subclass `cls` in the way that a pickle of `source` would be made."""
    make, arguments = _reduction(source)[:2]
    if make is _validation_error:
        copy = _validation_error(cls, *arguments[1:])
    elif getattr(make, "__self__", None) is type(source):  # a class method
        copy = getattr(cls, make.__name__)(*arguments)
    else:
        copy = cls.__new__(cls, *arguments)
        try:
            type(source).__init__(copy, *arguments)
        except Exception as problem:  # the fields are copied next in any case
            if _is_interrupt(problem):
                raise
    if not isinstance(copy, cls):
        raise TypeError(f"{make!r} cannot make a {cls.__name__}")
    return copy


def _reduction(error: BaseException) -> _typing.Any:
    reduced: _typing.Any = error.__reduce_ex__(5)
    if getattr(reduced[0], "__name__", None) == "from_exception_data":
        return _validation_error, (type(error), *reduced[1])
    return reduced


def _validation_error(
    cls: _typing.Any, title: str, problems: list[_typing.Any], *more: object
) -> BaseException:
    """An older pydantic's pickle does not load if a validator has raised a custom type of error."""
    from pydantic_core import PydanticCustomError

    def loadable(problem: dict[str, _typing.Any]) -> dict[str, _typing.Any]:
        with _contextlib.suppress(KeyError, TypeError):
            if cls.from_exception_data(title, [problem]).errors()[0]["msg"] == problem["msg"]:
                return problem
        return problem | {"type": PydanticCustomError(problem["type"], problem["msg"], problem.get("ctx"))}

    error: BaseException = cls.from_exception_data(title, [*map(loadable, problems)], *more)
    return error


def _blank(cls: type[BaseException], *group_parts: object) -> BaseException:
    """An instance on which no `__new__` or `__init__` that is written in Python has run."""
    layout: _typing.Any = cls
    while not isinstance(vars(layout).get("__new__"), _types.BuiltinFunctionType):
        layout = layout.__base__
    blank: BaseException = layout.__new__(cls, *group_parts)
    return blank


def _group_parts(error: BaseException) -> tuple[object, ...]:
    """What an exception group can be given only when it is made."""
    if isinstance(error, BaseExceptionGroup):
        return tuple(vars(BaseExceptionGroup)[name].__get__(error) for name in ("message", "exceptions"))
    return ()


def _slots(cls: type) -> dict[str, _typing.Any]:
    """The descriptors of what an exception holds outside its `__dict__`, such as `OSError.errno`."""
    return {
        name: slot
        for base in cls.__mro__
        if base is not BaseExceptionGroup
        for name, slot in vars(base).items()
        if (isinstance(slot, _types.MemberDescriptorType) and not name.startswith("__"))
        or (base, name) in ((BaseException, "args"), (OSError, "characters_written"))
    }


def _fields(error: BaseException) -> dict[str, object]:
    fields = {}
    for name, slot in _slots(type(error)).items():
        with _contextlib.suppress(AttributeError):  # it is not set
            # An unset built-in field reads as None, and `str` tells the two apart.
            if (value := slot.__get__(error)) is not None or slot.__objclass__.__module__ != "builtins":
                fields[name] = value
    return fields


def _set_fields(error: BaseException, fields: dict[str, object]) -> None:
    slots = _slots(type(error))
    for name, value in fields.items():
        if name not in slots:
            vars(error)[name] = value
        else:
            with _contextlib.suppress(AttributeError):  # it is read-only, and so the constructor has set it
                slots[name].__set__(error, value)


def _restore_task_error(function_name: str, traceback_str: str, cause: bytes, *chain: bytes) -> BaseException:
    try:
        restored = link = _pickle.loads(cause)
    except Exception as error:
        if _is_interrupt(error):
            raise
        return UnserializableException(
            f"this exception would not unpickle ({type(error).__name__}: {error}):\n{traceback_str}"
        )
    try:
        for pickled in chain:
            BaseException.__setattr__(link, "__cause__", link := _pickle.loads(pickled))
    except Exception as problem:  # the traceback's text still shows the rest of the chain
        if _is_interrupt(problem):
            raise
    return RayTaskError(function_name, traceback_str, restored).as_instanceof_cause()


class TaskCancelledError(RayError):
    """The task was cancelled."""


class WorkerCrashedError(RayError):
    """The task's worker died, and no retry was left."""


class NodeDiedError(WorkerCrashedError):
    """The task's node died, and no retry was left."""


class OutOfMemoryError(RayError):
    """The worker was killed, because it passed its `max_memory` or its node ran out of memory."""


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

    def __init__(
        self, message: str = "the actor failed", actor_id: str | None = None, **more: object
    ) -> None:
        super().__init__(message, **more)
        self.actor_id = actor_id


class _Death(_typing.Protocol):
    @property
    def cause(self) -> str: ...
    @property
    def step(self) -> str: ...
    @property
    def exit_code(self) -> int | None: ...
    @property
    def signal(self) -> int | None: ...
    @property
    def seconds(self) -> float: ...
    @property
    def confirmed(self) -> bool: ...
    @property
    def detail(self) -> str: ...


class ActorDiedError(RayActorError):
    """The actor is dead for good. `death` tells how it ended."""

    def __init__(
        self, message: str = "the actor died", actor_id: str | None = None, death: _Death | None = None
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


class TaskTimeoutError(RayError, TimeoutError):
    """A call ran for longer than its `timeout` option, and was ended. The message shows where it was."""


class DeadlockError(RayError):
    """Calls wait for each other in a circle that nothing can break. The message names each of them."""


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
