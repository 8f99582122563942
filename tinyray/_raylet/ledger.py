"""A node's resources, and who has them. It does no I/O."""

from __future__ import annotations

from dataclasses import dataclass

from tinyray._model.resources import UNIT, Amounts, Shape, fits


@dataclass(eq=False)
class Allocation:
    shape: Shape
    gpu_ids: tuple[int, ...]
    cpu_is_lent: bool = False


class Ledger:
    def __init__(self, total: Amounts) -> None:
        self.total = dict(total)
        self.available = dict(total)  # CPU goes below zero when a task wakes whose CPU was lent out
        self._gpus = [UNIT] * (total.get("GPU", 0) // UNIT)

    def acquire(self, shape: Shape) -> Allocation | None:
        if self.is_short_of(shape):
            return None
        allocation = Allocation(shape, self._pick_gpus(shape) or ())
        self._add(allocation, -1)
        return allocation

    def release(self, allocation: Allocation) -> None:
        self.lend_cpu(allocation, False)
        self._add(allocation, +1)

    def lend_cpu(self, allocation: Allocation, lent: bool) -> None:
        cpu = dict(allocation.shape).get("CPU", 0)
        if cpu and lent != allocation.cpu_is_lent:
            allocation.cpu_is_lent = lent
            self.available["CPU"] += cpu if lent else -cpu

    def is_short_of(self, shape: Shape) -> bool:
        return not fits(shape, self.available) or self._pick_gpus(shape) is None

    def shortages(self, shape: Shape) -> list[str]:
        """Why `acquire` failed. If every sum suffices, then no single GPU has the room."""
        return [name for name, amount in shape if self.available.get(name, 0) < amount] or ["GPU"]

    def _pick_gpus(self, shape: Shape) -> tuple[int, ...] | None:
        """A fraction comes from one device, the fullest that has room."""
        amount = dict(shape).get("GPU", 0)
        count = -(-amount // UNIT)
        roomy = sorted((free, gpu) for gpu, free in enumerate(self._gpus) if free >= min(amount, UNIT))
        return tuple(gpu for _, gpu in roomy[:count]) if len(roomy) >= count else None

    def _add(self, allocation: Allocation, sign: int) -> None:
        for name, amount in allocation.shape:
            self.available[name] += sign * amount
            if name == "GPU":
                for gpu in allocation.gpu_ids:
                    self._gpus[gpu] += sign * min(amount, UNIT)
