"""The types of actor classes, handles and methods, and `exit_actor`."""

from tinyray._api.actors import ActorClass, ActorClassInheritanceException, method
from tinyray._api.handles import ActorHandle, ActorMethod
from tinyray._api.killing import exit_actor
from tinyray._api.typed import TypedActor, TypedHandle

ActorProxy = ActorHandle

__all__ = [
    "ActorClass",
    "ActorClassInheritanceException",
    "ActorHandle",
    "ActorMethod",
    "ActorProxy",
    "TypedActor",
    "TypedHandle",
    "exit_actor",
    "method",
]
