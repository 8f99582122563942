"""The type of a remote function."""

from tinyray._api.functions import RemoteFunction

__all__ = ["RemoteFunction"]
