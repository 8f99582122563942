"""Messages to a driver."""

from tinyray._wire.messages.request import Request


class ShowOutput(Request[None]):
    worker_id: str
    stream: int
    sequence: int
    text: str


class ShowWarning(Request[None]):
    text: str
