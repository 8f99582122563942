"""Whatever is public is promised for good. `public_names.txt` may gain lines and optional arguments only.

To rewrite it: python -m tests.test_public_names
"""

import importlib
import inspect
import pkgutil
from pathlib import Path

import click

import tinyray
from tinyray._api import options
from tinyray._cli.main import main

PINNED = Path(__file__).with_name("public_names.txt")


def parameters(function):
    """The shape of a signature, without the defaults' values and the annotations."""
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...)
        for p in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def describe(name, thing):
    if inspect.isfunction(thing):
        yield name + parameters(thing)
    elif inspect.isclass(thing) and thing.__module__.startswith("tinyray"):
        is_error = issubclass(thing, BaseException)
        yield name + (f" < {', '.join(base.__name__ for base in thing.__bases__)}" if is_error else "")
        for member, value in sorted(vars(thing).items()):
            if not member.startswith("_") and hasattr(thing, member):
                yield f"{name}.{member}" + (parameters(value) if inspect.isfunction(value) else "")
    else:
        yield name


def public_modules(package=tinyray):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{found.name}"))


def commands(command, path):
    flags = sorted(flag for parameter in command.params for flag in parameter.opts + parameter.secondary_opts)
    yield " ".join(["$", path, *flags])
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from commands(command.get_command(context, name), f"{path} {name}")


def names_in(module):
    own = [
        name for name, thing in vars(module).items() if getattr(thing, "__module__", "") == module.__name__
    ]
    return sorted(getattr(module, "__all__", [name for name in own if not name.startswith("_")]))


def surface():
    for module in public_modules():
        yield module.__name__
        for name in names_in(module):
            if not inspect.ismodule(thing := getattr(module, name)):
                yield from describe(f"{module.__name__}.{name}", thing)
    for kind in ("TASKS", "ACTORS", "METHODS"):
        yield from (f"option for {kind.lower()}: {name}" for name in sorted(getattr(options, f"FOR_{kind}")))
    yield from commands(main, "tinyray")


def test_the_public_names_are_those_that_were_promised():
    assert list(surface()) == PINNED.read_text().splitlines()


def test_importing_the_package_loads_nothing_heavy(python):
    source = "import sys, tinyray; print(sorted({'trio', 'asyncio', 'click', 'numpy'} & set(sys.modules)))"
    assert python("-c", source).succeed().stdout == "[]\n"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
