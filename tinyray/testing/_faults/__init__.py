"""Fault injection for a `Cluster`."""
