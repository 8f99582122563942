"""The types of actor classes, handles and methods, and `exit_actor`."""

from tinyray._api.actors import ActorClass, ActorClassInheritanceException, exit_actor, method
from tinyray._api.handles import ActorHandle, ActorMethod

ActorProxy = ActorHandle

__all__ = [
    "ActorClass",
    "ActorClassInheritanceException",
    "ActorHandle",
    "ActorMethod",
    "ActorProxy",
    "exit_actor",
    "method",
]
