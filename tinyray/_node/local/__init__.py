"""Local mode: the usual cluster, but its workers are threads of this process."""
