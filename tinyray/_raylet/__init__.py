"""One node: its resources, leases, workers and object store."""
