"""The cluster's time limits, in seconds. The head sets them and every other part learns them from it."""

from tinyray._model.record import Record


class Settings(Record):
    kill_timeout: float = 5.0
    node_timeout: float = 10.0
    head_timeout: float = 60.0

    @property
    def heartbeat_interval(self) -> float:
        return min(1.0, self.node_timeout / 5, self.head_timeout / 5)
