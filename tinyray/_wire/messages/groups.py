"""Messages about placement groups. All but the last go to the GCS."""

from tinyray._model.groups import GroupSpec, GroupView
from tinyray._model.members import NodeLoad
from tinyray._model.resources import Shape
from tinyray._wire.messages.request import Request


class CreateGroup(Request[None]):
    spec: GroupSpec


class RemoveGroup(Request[None]):
    """Answered when what ran in it is gone, and its resources are free."""

    group_id: str


class GetGroup(Request[GroupView | None]):
    group_id: str


class FindGroup(Request[GroupView | None]):
    namespace: str
    name: str


class ListGroups(Request[tuple[GroupView, ...]]): ...


class AwaitGroupReady(Request[bool]):
    """The reply is False if it has been removed."""

    group_id: str


class HoldBundles(Request[tuple[bool, NodeLoad]]):
    """Hold these bundles of the group, by index, and no others. The reply says whether there was room."""

    group_id: str
    version: int  # an order with a lower one is out of date
    bundles: tuple[tuple[int, Shape], ...]
