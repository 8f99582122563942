"""Only a child of a process that has the alias finds this `ray`. It turns the alias on, and steps aside."""

import importlib
import sys

from tinyray._alias import install

install()
del sys.modules["ray"]
importlib.import_module("ray")
