"""Moving to and from Ray: the `import ray` alias, and the engine that runs tinyray's programs on Ray."""
