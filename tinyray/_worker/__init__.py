"""The process that runs users' tasks and actors."""
