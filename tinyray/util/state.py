"""What the cluster is doing."""

from tinyray._api.cluster_info import resource_demand

__all__ = ["resource_demand"]
