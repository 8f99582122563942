"""Only a child of a process that has the alias finds this `ray`. It turns the alias on, and is filled in."""

from tinyray._compat.alias import fill_in as _fill_in

_fill_in(__name__)
