"""The types of actor classes, handles and methods, and `exit_actor`."""

from tinyray._api.actors import ActorClass, exit_actor
from tinyray._api.handles import ActorHandle, ActorMethod

__all__ = ["ActorClass", "ActorHandle", "ActorMethod", "exit_actor"]
