"""The errors of Ray's that tinyray never raises. Programs name them in `except` clauses."""

from tinyray.exceptions import ObjectLostError, RayError, RaySystemError

_NAMES_BY_BASES: dict[tuple[type, ...], str] = {
    (RayError,): """AsyncioActorExit CrossLanguageError LocalRayletDiedError PlasmaObjectNotAvailable
        OufOfBandObjectRefSerializationException RpcError UserCodeException""",
    (ObjectLostError,): "ObjectFetchTimedOutError ObjectFreedError ReferenceCountingAssertionError",
    (RaySystemError,): """RayCgraphCapacityExceeded RayChannelError RayChannelTimeoutError
        RayDirectTransportError StreamingGeneratorReplayInconsistentError""",
    (ValueError, RayError): "ActorHandleNotFoundError",
    (RayError, ConnectionError): "AuthenticationError",
}

globals().update(
    (name, type(name, bases, {"__module__": __name__}))
    for bases, names in _NAMES_BY_BASES.items()
    for name in names.split()
)
