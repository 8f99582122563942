"""Starting, signalling and reaping processes: all that is specific to Linux."""
