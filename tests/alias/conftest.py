"""The alias is for good in a process, so each test here runs a Ray program in a new one."""

import textwrap

import pytest


@pytest.fixture
def ray_program(python, tmp_path):
    def run(source, *arguments, **options):
        (tmp_path / "program.py").write_text(textwrap.dedent(source))
        return python("-m", "tinyray", "run", tmp_path / "program.py", *arguments, **options)

    return run
