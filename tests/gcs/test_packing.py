import itertools
from collections import Counter
from random import Random

import pytest

from tinyray._gcs.packing import Room, pack
from tinyray._model.groups import Bundle, GroupSpec
from tinyray._model.resources import LabelTest


def is_valid(spec, nodes, rooms):
    taken = Counter()
    for bundle, node in zip(spec.bundles, nodes, strict=True):
        taken.update({(node, name): amount for name, amount in bundle.shape})
        if any(rooms[node].labels["zone"] not in test.values for test in bundle.selector):
            return False
    wanted = {"STRICT_PACK": 1, "STRICT_SPREAD": len(nodes)}.get(spec.strategy, len(set(nodes)))
    return len(set(nodes)) == wanted and all(n <= rooms[node].free[name] for (node, name), n in taken.items())


@pytest.mark.parametrize("strategy", ["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"])
def test_a_small_group_is_placed_exactly_when_some_placement_is_valid(strategy):
    random = Random(0)
    outcomes = Counter()
    for _ in range(200):
        rooms = {
            node: Room({"zone": random.choice("ab")}, {name: random.randint(0, 5) for name in ("CPU", "GPU")})
            for node in "xyz"
        }
        bundles = tuple(
            Bundle(
                tuple(
                    (name, random.randint(1, 3))
                    for name in random.sample(("CPU", "GPU"), random.randint(1, 2))
                ),
                random.choice([(), (), (LabelTest("zone", ("a",)),)]),
            )
            for _ in range(random.randint(1, 4))
        )
        spec = GroupSpec("", bundles, strategy, "")
        found = pack(spec, [""] * len(bundles), rooms)
        everything = itertools.product(rooms, repeat=len(bundles))
        assert (
            is_valid(spec, found, rooms) if found else not any(is_valid(spec, n, rooms) for n in everything)
        )
        outcomes[bool(found)] += 1
    assert min(outcomes[True], outcomes[False]) > 20
