"""Messages to the GCS, about the files of a job's `runtime_env`. The last chunk of a package is short."""

from tinyray._wire.messages.request import Request


class PutChunk(Request[None]):
    origin: str
    uri: str
    index: int
    data: bytes


class GetChunk(Request[bytes | None]):
    uri: str
    index: int
