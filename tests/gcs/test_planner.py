import pytest

from tinyray._gcs import planner
from tinyray._gcs.packing import Room, pack
from tinyray._gcs.planner import Planner
from tinyray._model.groups import Bundle, GroupSpec, GroupView


def group(name, cpus):
    return GroupView(GroupSpec(name, (Bundle((("CPU", cpus),)),), "PACK", ""), "PENDING", ("",))


def rooms(**cpus):
    return {node: Room({}, {"CPU": count}) for node, count in cpus.items()}


def test_the_oldest_that_fit_are_planned_whatever_they_ask_for():
    queue = Planner()
    for name, cpus in zip("abcde", (1, 9, 2, 1, 1), strict=True):
        queue.add(group(name, cpus))
    assert list(queue.plan(rooms(n=0), rooms(n=9))) == []
    assert [name for name, _ in queue.plan(rooms(n=4), rooms(n=9))] == ["a", "c", "d"]
    queue.discard("b")
    assert list(queue.plan(rooms(n=9), rooms(n=9))) == [("e", ("n",))]
    assert not queue.has_groups


def test_a_new_node_makes_groups_feasible():
    queue = Planner()
    assert queue.add(group("a", 2))
    assert list(queue.plan(rooms(n=1), rooms(n=1))) == [("a", False)]
    assert not queue.add(group("b", 2))
    assert not queue.waits_for_room
    assert list(queue.plan(rooms(n=1, o=2), rooms(n=1, o=2))) == [("a", True), ("b", True), ("a", ("o",))]
    assert queue.waits_for_room


@pytest.mark.parametrize("whole", [0, 1000])
def test_a_new_group_does_not_make_the_others_try_again(monkeypatch, whole):
    tried = []
    monkeypatch.setattr(planner, "pack", lambda spec, *rest: tried.append(spec.id) or pack(spec, *rest))
    queue = Planner()
    for cpus in range(1, 30):
        tried.clear()
        queue.add(group(str(cpus), cpus))
        list(queue.plan(rooms(n=0), rooms(n=whole)))
        assert set(tried) == {str(cpus)}
