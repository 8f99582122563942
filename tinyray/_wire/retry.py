"""The one policy by which every control message is repeated until it is answered."""

from random import Random

import tenacity
import trio

from tinyray._wire.transport import ChannelClosed

_FIRST_PAUSE_SECONDS = 0.01
_LONGEST_PAUSE_SECONDS = 0.5


class Lost(Exception):
    """The peer has no such request in hand, so the request or its reply was lost."""


_WORTH_REPEATING = tenacity.retry_if_exception_type((Lost, ChannelClosed))


def retrying(random: Random) -> tenacity.AsyncRetrying:
    """It never gives up by itself: callers bound it with a deadline or a death watch."""

    def pause(state: tenacity.RetryCallState) -> float:
        doubled = _FIRST_PAUSE_SECONDS * (1 << min(state.attempt_number - 1, 16))
        return min(doubled, _LONGEST_PAUSE_SECONDS) * random.uniform(0.5, 1)

    return tenacity.AsyncRetrying(sleep=trio.sleep, wait=pause, retry=_WORTH_REPEATING)
