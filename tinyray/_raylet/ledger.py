"""A node's resources, and who has them. It does no I/O."""

from __future__ import annotations

from dataclasses import dataclass

from tinyray._model.resources import UNIT, Amounts, Shape, fits


@dataclass(eq=False)
class Allocation:
    ledger: Ledger
    shape: Shape
    gpu_ids: tuple[int, ...]
    cpu_is_lent: bool = False


class Ledger:
    """Of a whole node, or of one bundle that is reserved on it."""

    def __init__(
        self, total: Amounts, source: Allocation | None = None, bundle: tuple[str, int] | None = None
    ) -> None:
        self.bundle = bundle  # its group and index
        self.total = dict(total)
        self.available = dict(total)  # CPU goes below zero when a task wakes whose CPU was lent out
        self.is_closed = False
        self._source = source
        self._holders = 0
        gpus = total.get("GPU", 0)
        self._gpus = dict.fromkeys(source.gpu_ids if source else range(gpus // UNIT), min(gpus, UNIT))

    def acquire(self, shape: Shape) -> Allocation | None:
        if self.is_short_of(shape):
            return None
        allocation = Allocation(self, shape, self._pick_gpus(shape) or ())
        self._add(allocation, -1)
        return allocation

    def release(self, allocation: Allocation) -> None:
        self.lend_cpu(allocation, False)
        self._add(allocation, +1)
        if self.is_closed:
            self.close()

    def reserve_bundle(self, group_id: str, index: int, shape: Shape) -> Ledger | None:
        allocation = self.acquire(shape)
        return Ledger(dict(shape), allocation, (group_id, index)) if allocation else None

    def close(self) -> None:
        """A bundle goes back to its node once nothing runs in it."""
        self.is_closed = True
        if self._source and not self._holders:
            self._source.ledger.release(self._source)
            self._source = None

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
        roomy = sorted((free, gpu) for gpu, free in self._gpus.items() if free >= min(amount, UNIT))
        return tuple(gpu for _, gpu in roomy[:count]) if len(roomy) >= count else None

    def _add(self, allocation: Allocation, sign: int) -> None:
        self._holders -= sign
        for name, amount in allocation.shape:
            self.available[name] += sign * amount
            if name == "GPU":
                for gpu in allocation.gpu_ids:
                    self._gpus[gpu] += sign * min(amount, UNIT)
