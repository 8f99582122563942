"""The one policy by which every control message is repeated until it is answered."""

from random import Random

import tenacity
import trio

from tinyray._wire.transport import ChannelClosed

FIRST_PATIENCE_SECONDS = 0.1

_LONGEST_PATIENCE_SECONDS = 3.0
_LONGEST_PAUSE_SECONDS = 0.5


class Unanswered(Exception):
    """The request or its reply may have been lost. A reply that is merely slow still counts."""


def patience(attempt: int) -> float:
    return _doubled(FIRST_PATIENCE_SECONDS, attempt, _LONGEST_PATIENCE_SECONDS)


def retrying(random: Random) -> tenacity.AsyncRetrying:
    """It never gives up by itself: callers bound it with a deadline or a death watch."""

    def pause(state: tenacity.RetryCallState) -> float:
        assert state.outcome is not None
        if isinstance(state.outcome.exception(), Unanswered):
            return 0  # the attempt did the waiting
        return _doubled(0.01, state.attempt_number, _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)

    return tenacity.AsyncRetrying(sleep=trio.sleep, wait=pause, retry=_WORTH_REPEATING)


_WORTH_REPEATING = tenacity.retry_if_exception_type((Unanswered, ChannelClosed))


def _doubled(first: float, attempt: int, limit: float) -> float:
    return min(limit, first * (1 << min(attempt - 1, 16)))
