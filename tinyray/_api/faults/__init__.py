"""Fault injection for a `Cluster`. Every connection of its processes passes through one relay."""
