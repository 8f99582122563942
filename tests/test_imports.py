"""No files import one another in a circle, be it inside a function or only for a type checker."""

import graphlib

import grimp
import pytest


def find_circle(package):
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_files_import_one_another_in_a_circle():
    circle = find_circle("tinyray")
    assert not circle, " imports ".join(circle)


@pytest.mark.parametrize(
    "source",
    [
        "def later():\n    from ring import NAME",
        "import typing\nif typing.TYPE_CHECKING:\n    from ring import NAME",
    ],
)
def test_a_hidden_circle_through_a_package_is_found(tmp_path, monkeypatch, source):
    (tmp_path / "ring").mkdir()
    (tmp_path / "ring/__init__.py").write_text("from ring.part import NAME")
    (tmp_path / "ring/part.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert set(find_circle("ring")) == {"ring", "ring.part"}
