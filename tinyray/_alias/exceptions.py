"""The errors of Ray's that tinyray never raises. Programs name them in `except` clauses."""

from typing import Any

from tinyray import exceptions
from tinyray.exceptions import ObjectLostError, RayError, RaySystemError

_NAMES_BY_BASES: dict[tuple[type, ...], str] = {
    (RayError,): """AsyncioActorExit CrossLanguageError LocalRayletDiedError ObjectRefStreamEndOfStreamError
        OufOfBandObjectRefSerializationException OutOfMemoryError PlasmaObjectNotAvailable RpcError
        UserCodeException""",
    (ObjectLostError,): """ObjectFetchTimedOutError ObjectFreedError ObjectReconstructionFailedError
        ReferenceCountingAssertionError""",
    (RaySystemError,): """RayCgraphCapacityExceeded RayChannelError RayChannelTimeoutError
        RayDirectTransportError StreamingGeneratorReplayInconsistentError""",
    (ValueError, RayError): "ActorHandleNotFoundError",
    (RayError, ConnectionError): "AuthenticationError",
}


def __getattr__(name: str) -> Any:
    for bases, names in _NAMES_BY_BASES.items():
        if name in names.split() and not hasattr(exceptions, name):
            return globals().setdefault(name, type(name, bases, {"__module__": __name__}))
    raise AttributeError(name)
