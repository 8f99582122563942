"""A cluster of several nodes inside one process, for tests."""

from tinyray._api.cluster import Cluster, Node

__all__ = ["Cluster", "Node"]
