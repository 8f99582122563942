"""An object's description names the node that first had it. After a drain, another node has it."""

from __future__ import annotations

from collections.abc import Sequence

import trio

from tinyray._model.members import NodeRef
from tinyray._wire import messages as m
from tinyray._wire.directory import Directory, NodeDied


async def live_nodes(directory: Directory) -> list[NodeRef]:
    return [node.ref for node in (await directory.call_gcs(m.GetCluster())).nodes]


async def find_holder(directory: Directory, key: bytes) -> NodeRef | None:
    holder = None
    look_again = True

    async def ask(node: NodeRef) -> None:
        nonlocal holder, look_again
        try:
            if await directory.call_node(node, m.HoldsObject(key)):
                holder = node
                nursery.cancel_scope.cancel()
        except NodeDied:
            look_again = True  # it may just have passed the object to one that has said no

    while look_again and holder is None:
        look_again = False
        nodes = await live_nodes(directory)
        async with trio.open_nursery() as nursery:
            for node in nodes:
                nursery.start_soon(ask, node)
    return holder


async def free_objects(directory: Directory, node: NodeRef, keys: Sequence[bytes]) -> None:
    request = m.FreeObjects(tuple(keys))
    try:
        await directory.call_node(node, request)
    except NodeDied:
        nodes = await live_nodes(directory)
        async with trio.open_nursery() as nursery:
            for other in nodes:
                nursery.start_soon(directory.tell_node, other, request)
