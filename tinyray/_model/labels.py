"""Conditions on a node's labels."""

from collections.abc import Mapping

from tinyray._model.record import Record

NODE_ID_LABEL = "ray.io/node-id"


class LabelTest(Record):
    """The label has one of `values`, or with none that it exists."""

    key: str
    values: tuple[str, ...]
    negated: bool = False

    def __str__(self) -> str:
        condition = f"in({', '.join(self.values)})" if self.values else "exists"
        return f"{self.key}: {'!' * self.negated}{condition}"


Selector = tuple[LabelTest, ...]


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(
        (test.key in labels and (not test.values or labels[test.key] in test.values)) != test.negated
        for test in selector
    )
