"""The part of each driver and worker that submits calls and owns objects."""
