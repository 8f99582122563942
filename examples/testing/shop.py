"""The application that `test_shop.py` tests: orders are priced by tasks, and an actor keeps the stock."""

import tinyray


def fetch_price(item: str) -> int:
    """Stands for a call on some other service."""
    return len(item)


@tinyray.remote
def price_of(item: str, count: int) -> int:
    if count <= 0:
        raise ValueError(f"cannot order {count} of {item}")
    return count * fetch_price(item)


@tinyray.remote(max_restarts=1, max_task_retries=1)
class Stock:
    def __init__(self, counts: dict[str, int]) -> None:
        self._counts = counts

    def count(self, item: str) -> int:
        return self._counts[item]

    def take(self, item: str, count: int) -> None:
        self._counts[item] -= count


def total(order: dict[str, int], timeout: float = 30) -> int:
    with tinyray.nursery(timeout=timeout):
        return sum(tinyray.get([price_of.remote(item, count) for item, count in order.items()]))
