"""Finds a race that a normal run seldom shows, replays it, and checks its fix.

python examples/find_a_race.py
"""

import functools

import tinyray
from tinyray.testing import ScheduleFailure, explore


@tinyray.remote
class Theatre:
    def __init__(self, seats: int) -> None:
        self._free = seats

    def free(self) -> int:
        return self._free

    def take(self) -> None:
        self._free -= 1

    def take_if_free(self) -> bool:
        is_free = self._free > 0
        self._free -= is_free
        return is_free


@tinyray.remote
def book_in_two_steps(theatre) -> bool:
    if not tinyray.get(theatre.free.remote()):
        return False
    tinyray.get(theatre.take.remote())
    return True


@tinyray.remote
def book_in_one_step(theatre) -> bool:
    return tinyray.get(theatre.take_if_free.remote())


def two_want_the_last_seat(book) -> None:
    theatre = Theatre.remote(seats=1)
    assert sum(tinyray.get([book.remote(theatre), book.remote(theatre)])) == 1, "the seat was sold twice"


def failure_of(book, **options) -> ScheduleFailure | None:
    try:
        explore(functools.partial(two_want_the_last_seat, book), **options)
    except ScheduleFailure as failure:
        return failure
    return None


def main() -> None:
    found = failure_of(book_in_two_steps)
    print(found)
    replayed = failure_of(book_in_two_steps, seed=found.seed)
    print(f"\nThe seed replays the same trace: {replayed.trace == found.trace}")
    print(failure_of(book_in_one_step) or "Booking in one step passes 200 schedules.")


if __name__ == "__main__":
    main()
