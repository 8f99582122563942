"""What `tinyray start --head --autoscale FILE` needs of whatever makes machines."""

from tinyray._autoscaler.provider import NodeProvider, NodeType

__all__ = ["NodeProvider", "NodeType"]
