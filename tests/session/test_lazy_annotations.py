import sys

import pytest

PROGRAM = """
import annotationlib, dataclasses, threading, typing
import tinyray

if typing.TYPE_CHECKING:
    from decimal import Decimal

evaluated = []

@dataclasses.dataclass
class Point:
    x: int
    price: Decimal | None = None

class Plain:
    Number = int
    point: Point

    def scale(self, by: Number) -> Point: ...

@tinyray.remote
class Node:
    size: evaluated.append("size")

    def link(self, other: Node, price: Decimal = 0) -> evaluated.append("link"):
        return annotationlib.get_annotations(self.link, format=annotationlib.Format.STRING)["price"]

def changed(x: int): ...
changed.__annotations__["x"] = str

@tinyray.remote
def look(point: Point, price: Decimal = 0) -> evaluated.append("look"):
    fields = [field.name for field in dataclasses.fields(point)]
    return fields, Plain.__annotations__, Plain.scale.__annotations__, changed.__annotations__

with tinyray.init(num_cpus=1):
    node = Node.remote()
    assert tinyray.get(node.link.remote(node)) == "Decimal"
    expected = ["x", "price"], {"point": Point}, {"by": int, "return": Point}, {"x": str}
    assert tinyray.get(look.options(num_cpus=0).remote(Point(1))) == expected
    assert tinyray.get(tinyray.remote(lambda: tinyray.get(look.remote(Point(2)))).remote()) == expected
assert evaluated == []
"""


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older Pythons evaluate annotations at once")
def test_annotations_reach_workers_and_are_never_evaluated_on_the_way(python, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    python(tmp_path / "program.py").succeed()
