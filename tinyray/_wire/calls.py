"""The frames on a connection from a caller to a worker. They are plain tuples, for speed.

Caller to worker:
    (CALLER, peer, number)           first on each connection, which the caller numbers upward
    (LEASE, terms)                   the tasks after it run under this lease
    (CODE, digest, pickle)           a function, once a connection; with None, the worker may forget it
    (SPEC, slot, spec)               fills one of a fixed number of slots
    (CALL, ticket, slot, task id, attempt, arguments, dependencies, supervisor)

Worker to caller:
    (ticket, flags, results, seconds, reply number, time of the start)

A ticket numbers one sending of a task on one connection. `results` is a payload for each return, or one
`Failure` for all. The reply has a number if the results hold refs, which the worker pins until the caller
acknowledges that number.
"""

from tinyray._model.record import Record
from tinyray._model.resources import GroupSlot, Shape

CALL, SPEC, CODE, LEASE, CALLER = range(5)

SPEC_SLOTS = 256
MAX_CODES = 1000  # that a connection, or a worker, remembers

SKIPPED = 1  # the task did not start and never will here
LEASE_OVER = 2  # send no more under this lease
RETRYABLE = 4  # it raised an exception that `retry_exceptions` covers
HAS_DESCENDANTS = 8  # work that it started is still going
STORED = 16  # a result is in the store, where it could be lost
ITEM = 32  # not the reply, but one of a generator's items; its number stands in the place of `seconds`
DESCENDANTS_ENDED = 64  # not a reply, but the end of `HAS_DESCENDANTS`; the task's id stands for `results`
CLOSED = 128  # the generator was closed while back-pressure held it
UNSENT = 256  # it failed after it had begun to store a result or an item, which the caller must free

STOP = -1  # in answer to `AwaitConsumed`


class LeaseTerms(Record):
    generation: int
    shape: Shape
    gpu_ids: tuple[int, ...]
    depth: int
    group: GroupSlot | None = None
