import pytest

from tinyray._gcs import planner
from tinyray._gcs.packing import Room, pack
from tinyray._gcs.planner import Planner
from tinyray._model.groups import Bundle, GroupSpec, GroupView


def add(queue, name, cpus, bundles=1, strategy="PACK"):
    spec = GroupSpec(name, (Bundle((("CPU", cpus),)),) * bundles, strategy, "")
    queue.add(GroupView(spec, "PENDING", ("",) * bundles), len(queue.waiting))


def rooms(**cpus):
    return {node: Room({}, {"CPU": count}) for node, count in cpus.items()}


def planned(queue, free, whole):
    return [name for name, outcome in queue.plan(free, whole).items() if isinstance(outcome, tuple)]


def test_the_oldest_that_fit_are_planned_whatever_they_ask_for():
    queue = Planner()
    for name, cpus in zip("abcde", (1, 9, 2, 1, 1), strict=True):
        add(queue, name, cpus)
    assert planned(queue, rooms(n=0), rooms(n=9)) == []
    assert planned(queue, rooms(n=4), rooms(n=9)) == ["a", "c", "d"]
    queue.discard("b")
    assert queue.plan(rooms(n=9), rooms(n=9)) == {"e": ("n",)}
    assert not queue.waiting


def test_a_new_node_makes_groups_feasible():
    queue = Planner()
    add(queue, "a", 2)
    add(queue, "b", 2)
    assert queue.plan(rooms(n=1), rooms(n=1)) == {"a": False, "b": False}
    assert not queue.waits_for_room
    assert queue.plan(rooms(n=1, o=2), rooms(n=1, o=2)) == {"a": ("o",), "b": True}
    assert queue.waits_for_room


def test_a_group_that_no_sum_keeps_waiting_is_tried_when_a_node_has_more():
    queue, whole = Planner(), rooms(n=4, o=4)
    add(queue, "a", 1, bundles=2, strategy="STRICT_SPREAD")
    assert planned(queue, rooms(n=4, o=0), whole) == []
    assert queue.plan(rooms(n=3, o=0), whole) == {}
    assert planned(queue, rooms(n=3, o=1), whole) == ["a"]


@pytest.mark.parametrize("whole", [0, 1900])
def test_ten_times_the_groups_take_ten_times_the_tries(monkeypatch, whole):
    tries = []
    monkeypatch.setattr(planner, "pack", lambda *arguments: tries.append(1) or pack(*arguments))

    def cost(count):
        tries.clear()
        queue = Planner()
        for number in range(count):
            add(queue, str(number), 1000 + number)
            queue.plan(rooms(n=0), rooms(n=whole))
        for number in range(count):
            assert planned(queue, rooms(n=whole), rooms(n=whole)) == [str(number)] * bool(whole)
        return len(tries)

    assert cost(100) < 12 * cost(10)
