"""A cluster of several nodes inside one process, for tests."""

from tinyray.testing._cluster import Cluster
from tinyray.testing._node import Node

__all__ = ["Cluster", "Node"]
