"""The errors that Serve raises, under Ray Serve's names."""

from tinyray.exceptions import RayError, TaskCancelledError

__all__ = ["BackPressureError", "DeploymentUnavailableError", "RayServeException", "RequestCancelledError"]


class RayServeException(RayError):
    """The base of Serve's own errors."""


class BackPressureError(RayServeException):
    """The request did not run: its queue was full, or no replica took it in time."""


class DeploymentUnavailableError(BackPressureError):
    """The request did not run: its deployment has no replica, and new ones fail to start."""


class RequestCancelledError(RayServeException, TaskCancelledError):
    """The call was cancelled, or the request that made it was."""


class _NoSuchApplication(RayServeException, ValueError):
    pass


class _NoSuchMethod(RayServeException, AttributeError):
    pass
