"""Filters and limits, and the types in which the answers come."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tinyray._observe.survey import Survey

Filter = tuple[str, str, Any]

DEFAULT_LIMIT = 100
DEFAULT_SECONDS = 3.0

_ROWS_OF_EACH_PROCESS = 10_000


class StateRecord(dict[str, Any]):
    """Read a field as `record["pid"]` or as `record.pid`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"this record has no field {name!r}, only {', '.join(self)}") from None


class StateList(list[StateRecord]):
    """`total` records matched. `omitted` more were never looked at, since a process had too many."""

    total = 0
    omitted = 0
    unanswered: Sequence[str] = ()

    @property
    def truncated(self) -> bool:
        return self.total > len(self) or self.omitted > 0

    @property
    def partial(self) -> bool:
        return bool(self.unanswered)

    @property
    def caveats(self) -> list[str]:
        caveats = [partial_answer(who) for who in self.unanswered]
        if self.total > len(self):
            caveats.append(f"the answer is truncated to {len(self)} of {self.total} records: raise the limit")
        if self.omitted:
            caveats.append(f"the answer is truncated: {self.omitted} records were not read: raise the limit")
        return caveats


def partial_answer(who: str) -> str:
    return f"the answer is partial, without {who}"


def check_filters(filters: object) -> list[Filter]:
    form = 'a list of (field, "=" or "!=", value)'
    if not isinstance(filters, list | tuple):
        raise TypeError(f"filters must be {form}, not {filters!r}")
    for one in filters:
        if not (isinstance(one, list | tuple) and len(one) == 3 and isinstance(one[0], str)):
            raise TypeError(f"filters must be {form}, but it holds {one!r}")
        if one[1] not in ("=", "!="):
            raise ValueError(f'a filter compares with "=" or "!=", not {one[1]!r}')
    return [(field, predicate, value) for field, predicate, value in filters]


def read_list(address: str, kind: str, filters: list[Filter], limit: int, seconds: float) -> StateList:
    from tinyray._observe.survey import survey
    from tinyray._observe.views import KINDS

    wanted = [str(value).lower() for field, how, value in filters if (field, how) == ("task_id", "=")]
    # Without a filter, the tasks past the limit need only be counted, which is far quicker.
    only_counts_the_rest = kind == "tasks" and not filters
    most = limit if only_counts_the_rest else max(limit, _ROWS_OF_EACH_PROCESS)
    found = survey(address, KINDS[kind].topics, seconds, most, wanted[0] if wanted else "")
    answer = _select(found, kind, filters, limit)
    if only_counts_the_rest:
        answer.total, answer.omitted = answer.total + answer.omitted, 0
    return answer


def _select(survey: Survey, kind: str, filters: list[Filter], limit: int) -> StateList:
    """Values are compared as text, whatever their case, so that a command line can give any of them."""
    from tinyray._observe.views import KINDS

    rows = KINDS[kind].rows(survey)
    for field, _, _ in filters:
        if rows and field not in rows[0]:
            raise ValueError(f"{kind} have no field {field!r}. Choose from: {', '.join(sorted(rows[0]))}")
    for field, predicate, value in filters:
        text = str(value).lower()
        rows = [row for row in rows if (str(row[field]).lower() == text) == (predicate == "=")]
    answer = StateList(map(to_record, rows[:limit]))
    answer.total = len(rows)
    answer.omitted = KINDS[kind].omitted(survey)
    answer.unanswered = survey.unanswered
    return answer


def to_record(value: Any) -> Any:
    if isinstance(value, dict):
        return StateRecord({key: to_record(item) for key, item in value.items()})
    return [to_record(item) for item in value] if isinstance(value, list | tuple) else value
