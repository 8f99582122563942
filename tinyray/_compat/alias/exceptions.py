"""Ray's errors that tinyray lacks. Most are never raised, but programs name them in `except` clauses."""

from tinyray import exceptions as _ours
from tinyray.exceptions import ObjectLostError, RayError, RaySystemError


class ActorHandleNotFoundError(ValueError, RayError):
    pass


class ObjectFreedError(ObjectLostError):
    pass


class RpcError(RayError):
    def __init__(self, message: str, rpc_code: int | None = None) -> None:
        super().__init__(message)
        self.message, self.rpc_code = message, rpc_code


class RayChannelError(RaySystemError):
    pass


_NAMES_BY_BASES: dict[tuple[type, ...], str] = {
    (RayError,): """AsyncioActorExit CrossLanguageError LocalRayletDiedError PlasmaObjectNotAvailable
        OufOfBandObjectRefSerializationException UserCodeException""",
    (ObjectLostError,): "ObjectFetchTimedOutError",
    (ObjectLostError, AssertionError): "ReferenceCountingAssertionError",
    (RaySystemError,): """RayCgraphCapacityExceeded RayDirectTransportError
        StreamingGeneratorReplayInconsistentError""",
    (RayChannelError, TimeoutError): "RayChannelTimeoutError",
    (RpcError,): "GcsPassiveError",
    (RayError, ConnectionError): "AuthenticationError",
}

globals().update(
    (name, type(name, bases, {"__module__": __name__}))
    for bases, names in _NAMES_BY_BASES.items()
    for name in names.split()
)

RAY_EXCEPTION_TYPES = [
    cls for cls in (vars(_ours) | globals()).values() if isinstance(cls, type) and issubclass(cls, RayError)
]
