"""The names in `ray.actor` that tinyray keeps elsewhere or does without."""

from tinyray import method
from tinyray.actor import ActorHandle

__all__ = ["ActorClassInheritanceException", "ActorProxy", "method"]

ActorClassInheritanceException = TypeError
ActorProxy = ActorHandle
