"""The key-value table."""

from __future__ import annotations

from collections import Counter

from tinyray._gcs.journal import SMALL_BYTES, Journal, Table
from tinyray._model.recent import Recent
from tinyray._wire import messages as m
from tinyray._wire.rpc import Handlers


class KeyValues:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._values: dict[tuple[bytes, bytes], bytes] = {}
        self._replies: Recent[str, int] = Recent()  # so that a repeat cannot undo a later change
        self._table: Table[bytes] = journal.table("kv")
        self._reply_table: Table[int] = journal.table("kv_replies", self._replies.limit)
        for name, value in self._table.stored().items():
            namespace, key = map(bytes.fromhex, name.split("."))
            self._values[namespace, key] = value
        self._replies.update(self._reply_table.stored())

    def handlers(self) -> Handlers:
        return {m.KvGet: self._get, m.KvKeys: self._list, m.KvPut: self._change, m.KvDelete: self._change}

    def sizes(self) -> dict[str, int]:
        """How many keys each namespace has."""
        return dict(Counter(space.decode(errors="backslashreplace") for space, _ in self._values))

    async def _get(self, request: m.KvGet) -> bytes | None:
        value = self._values.get((request.namespace, request.key))
        await self._table.saved(_row_name(request.namespace, request.key))
        return value

    async def _list(self, request: m.KvKeys) -> tuple[bytes, ...]:
        keys = self._keys(request.namespace, request.prefix)
        for key in keys:
            await self._table.saved(_row_name(request.namespace, key))
        return tuple(keys)

    async def _change(self, request: m.KvPut | m.KvDelete) -> int:
        if (
            isinstance(request, m.KvPut)
            and request.order_id not in self._replies
            and self._needs_room(request)
        ):
            await self._journal.admit("this key and its value", len(request.value) + 2 * len(request.key))
        reply = self._replies.get(request.order_id)
        if reply is None:
            reply = self._put(request) if isinstance(request, m.KvPut) else self._delete(request)
            self._replies[request.order_id] = reply
            self._reply_table.put(request.order_id, reply)
        await self._reply_table.saved(request.order_id)
        return reply

    def _needs_room(self, request: m.KvPut) -> bool:
        old = self._values.get((request.namespace, request.key))
        return old is None or (request.overwrite and len(request.value) > min(len(old), SMALL_BYTES))

    def _put(self, request: m.KvPut) -> int:
        existed = (request.namespace, request.key) in self._values
        if request.overwrite or not existed:
            self._values[request.namespace, request.key] = request.value
            self._table.put(_row_name(request.namespace, request.key), request.value)
        return int(existed)

    def _delete(self, request: m.KvDelete) -> int:
        namespace = request.namespace
        keys = self._keys(namespace, request.key) if request.by_prefix else [request.key]
        keys = [key for key in keys if (namespace, key) in self._values]
        for key in keys:
            del self._values[namespace, key]
            self._table.delete(_row_name(namespace, key))
        return len(keys)

    def _keys(self, namespace: bytes, prefix: bytes) -> list[bytes]:
        return sorted(key for space, key in self._values if space == namespace and key.startswith(prefix))


def _row_name(namespace: bytes, key: bytes) -> str:
    return f"{namespace.hex()}.{key.hex()}"
