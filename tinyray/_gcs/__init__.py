"""The cluster's directory: nodes, jobs and actors."""
