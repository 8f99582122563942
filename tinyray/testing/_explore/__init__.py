"""Runs an application on a simulated cluster, under one schedule after another.

`search` makes the runs that `planner` plans, and `run` is one of them. `scheduler` lets one thread go at a
time, in the order that one of the `choosers` picks. `runtime` is what the public functions call, and
`cluster` holds the tasks and actors. `stand_ins` replace the standard library's clocks and locks.
"""
