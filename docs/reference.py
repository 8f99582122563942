"""Writes api.md from the docstrings of the public names: python -m docs.reference"""

import enum
import inspect
from pathlib import Path

from tests.test_public_names import names_in, public_modules

PAGE = Path(__file__).with_name("api.md")
OPENING = """\
# API reference

<!-- Written from the docstrings by `python -m docs.reference`. Change those, and not this file. -->

Every public name, with the text that `help()` gives for it. Names and behaviour are Ray's, apart from
[what differs](ray.md#side-by-side). To learn tinyray, start with the [tutorial](tutorial.md).
"""
# Users get these from tinyray, so their constructors are of no interest.
NOT_CONSTRUCTED = {
    *("ObjectRef", "ObjectRefGenerator", "DynamicObjectRefGenerator", "RemoteFunction", "RuntimeContext"),
    *("ActorClass", "ActorHandle", "ActorMethod", "PlacementGroup", "AsyncResult", "RayBackend"),
    *("Application", "Deployment", "DeploymentHandle", "DeploymentResponse", "DeploymentResponseGenerator"),
    *("Faults", "Rule", "Node", "Metric"),
}


class Shown(str):
    __repr__ = str.__str__


def signature(function, is_method=False):
    """With defaults and without annotations, which would triple its length."""
    shown = []
    for parameter in list(inspect.signature(function).parameters.values())[is_method:]:
        default = parameter.default
        if default is not parameter.empty and repr(default).startswith("<"):
            default = Shown("...")
        shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown)).replace("'", '"')


def docstring(thing):
    text = inspect.cleandoc(thing.__doc__ or "")
    is_made_up = inspect.isclass(thing) and text.startswith(f"{thing.__name__}(")  # as dataclasses do
    return "" if is_made_up else text


def one_line(thing):
    return " ".join(docstring(thing).split())


def members(cls):
    lines, bare = [], []
    own_bases = [base for base in reversed(cls.__mro__) if base.__module__.startswith("tinyray")]
    for name, member in {name: value for base in own_bases for name, value in vars(base).items()}.items():
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, property)):
            title = f"`{name}{signature(member, is_method=True) if inspect.isfunction(member) else ''}`"
            if member.__doc__:
                lines.append(f"- {title}: {one_line(member)}")
            else:
                bare.append(title)
    return "\n".join([*lines, *([f"- {', '.join(bare)}"] if bare else [])])


def entry(name, thing):
    if isinstance(thing, enum.EnumType):
        return [f"### `{name}`", docstring(thing), f"One of {', '.join(f'`{m.name}`' for m in thing)}."]
    has_call = not inspect.isclass(thing) or (
        name not in NOT_CONSTRUCTED and inspect.isfunction(thing.__init__)
    )
    call = f"`{name}{signature(thing)}`" if has_call else ""
    return [f"### `{name}`", call, docstring(thing), members(thing) if inspect.isclass(thing) else ""]


def is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, BaseException)


def base_name(base):
    is_known = base.__module__.startswith(("builtins", "tinyray"))
    return f"`{base.__name__}`" if is_known else f"`{base.__module__.lstrip('_')}.{base.__name__}`"


def error_table(errors):
    rows = [
        f"| `{name}` | {', '.join(map(base_name, error.__bases__))} | {one_line(error)} |"
        for name, error in errors
    ]
    return "\n".join(["| error | is a | meaning |", "| --- | --- | --- |", *rows]) if rows else ""


def documented():
    """Each module with what is tinyray's own in it. A thing with several names comes under its first."""
    seen = set()
    for module in public_modules():
        things = {}
        for name in names_in(module):
            thing = getattr(module, name)
            if callable(thing) and thing.__module__.startswith("tinyray") and thing not in seen:
                seen.add(thing)
                things[name] = thing
        yield module, things


def reference():
    sections, links = [], []
    for module, things in documented():
        if things or module.__name__ == "tinyray.cloudpickle":
            links.append(f"[`{module.__name__}`](#{module.__name__.replace('.', '')})")
            sections += [f"## `{module.__name__}`", docstring(module)]
            for name, thing in sorted(things.items(), key=lambda item: inspect.isclass(item[1])):
                sections += [] if is_error(thing) else entry(name, thing)
            sections.append(error_table(sorted(item for item in things.items() if is_error(item[1]))))
    return "\n\n".join(filter(None, [OPENING.rstrip(), ",\n".join(links), *sections])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference())
