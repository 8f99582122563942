"""English for explanations."""

from collections import Counter
from collections.abc import Iterable

_MOST_NAMED = 4


def listed(items: Iterable[str]) -> str:
    counts = Counter(items)
    names = [name if count == 1 else f"{name} ({count} times)" for name, count in counts.items()]
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
