"""Storage in Redis or Valkey. A namespace is one hash, so it is never evicted or expired in part."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import coredis
import trio
from coredis.exceptions import BusyLoadingError, ResponseError
from coredis.retry import NoRetryPolicy

from tinyray._gcs.storage.interface import Stamp, StorageError, StorageLoading, StorageUnreachable
from tinyray._wire.loop import Loop, sole

_STAMP_FIELDS = (b"epoch", b"sequence")  # the keys of records have a slash in them

# ARGV is the stamp, and then keys and values in turn. An empty value deletes.
# A full Redis refuses a script only at its first write, and never an HDEL, so one comes first.
_WRITE = """
local stored = redis.call('HMGET', KEYS[1], 'epoch', 'sequence')
local epoch, sequence = tonumber(stored[1] or 0), tonumber(stored[2] or 0)
local new_epoch, new_sequence = tonumber(ARGV[1]), tonumber(ARGV[2])
if new_epoch > epoch or (new_epoch == epoch and new_sequence > sequence) then
    redis.call('HDEL', KEYS[1], 'epoch')
    redis.call('HSET', KEYS[1], 'epoch', ARGV[1], 'sequence', ARGV[2])
    for i = 3, #ARGV, 2 do
        if ARGV[i + 1] == '' then
            redis.call('HDEL', KEYS[1], ARGV[i])
        else
            redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
        end
    end
end
return {epoch, sequence}
"""

# A write that changes nothing, since a head has always stored its epoch.
_PROBE = "return redis.call('HSETNX', KEYS[1], 'epoch', 0)"


class RedisStorage:
    def __init__(self, loop: Loop, url: str, namespace: str) -> None:
        self._loop = loop
        self._key = f"tinyray:{namespace}"
        self._session: _Session | None = None
        try:
            parts = urlsplit(url)
            if not parts.hostname or not (parts.path.lstrip("/") or "0").isdecimal():
                raise ValueError
            self._name = f"Redis at {parts.hostname}:{parts.port or 6379}"
        except ValueError:  # whose message may quote the password
            raise StorageError(
                "a Redis URL is redis[s]://[[USER]:PASSWORD@]HOST[:PORT][/DB], with PASSWORD percent-encoded"
            ) from None
        # coredis does not check the certificate's name unless it is told to, and takes the first value.
        checks = "ssl_check_hostname=true&ssl_cert_reqs=required"
        self._url = parts._replace(query=f"{parts.query}&{checks}").geturl()

    async def stamp(self) -> Stamp:
        fields = await self._run(lambda client: client.hmget(self._key, _STAMP_FIELDS))
        try:
            return Stamp(*(int(field or 0) for field in fields))
        except ValueError:
            raise StorageError(f"{self._name}: the stamp in {self._key} is damaged") from None

    async def load(self) -> dict[str, bytes]:
        fields = await self._run(lambda client: client.hgetall(self._key))
        return {
            key.decode(errors="replace"): value for key, value in fields.items() if key not in _STAMP_FIELDS
        }

    async def shortage(self, size: int) -> str:
        """Redis counts the bytes of a command that it is running, so it is sent that many."""

        async def probe(client: coredis.Redis[bytes]) -> str:
            try:
                await client.eval(_PROBE, [self._key], [bytes(size)])
            except ResponseError as error:
                if "maxmemory" not in str(error):
                    raise
                return f"{self._name} would pass its maxmemory"
            return ""

        for _ in range(2):  # a connection's buffers count too, and stay large after a large command
            if not (answer := str(await self._run(probe))):
                break
            assert self._session is not None
            self._session.scope.cancel()
            self._session = None
        return answer

    async def write(self, stamp: Stamp, changes: Mapping[str, bytes | None]) -> Stamp:
        arguments: list[Any] = [*stamp]
        for key, value in changes.items():
            arguments += key, value or b""
        return Stamp(*await self._run(lambda client: client.eval(_WRITE, [self._key], arguments)))

    async def _run(self, command: Callable[[coredis.Redis[bytes]], Awaitable[Any]]) -> Any:
        """After any failure or time-out the next call dials anew, since the name may have moved."""
        session, self._session = self._session, None
        try:
            session = session or _Session(self._loop, self._url)
            await session.is_open.wait()
            answer = await command(session.client)
            self._session, session = session, None
            return answer
        except Exception as caught:  # coredis lets through those of sockets, TLS and anyio
            error = sole(caught)
            cause = f" ({sole(error.__cause__)})" if isinstance(error.__cause__, Exception) else ""
            kind = StorageLoading if isinstance(error, BusyLoadingError) else StorageUnreachable
            raise kind(f"{self._name}: {str(error) or type(error).__name__}{cause}") from None
        finally:
            if session:
                session.scope.cancel()


class _Session:
    """A client runs tasks of its own, so it has to be entered and left by one task."""

    def __init__(self, loop: Loop, url: str) -> None:
        self.client = coredis.Redis.from_url(url, retry_policy=NoRetryPolicy(), decode_components=True)
        self.is_open = trio.Event()
        self.scope = trio.CancelScope()
        loop.spawn(self._hold)

    async def _hold(self) -> None:
        with self.scope:
            try:
                async with self.client:
                    self.is_open.set()
                    await trio.sleep_forever()
            except Exception:  # the next command fails, and says why
                self.is_open.set()
