"""Every control message, by who it goes to. Each is safe to repeat, to delay and to reorder.

A message whose name starts with `Await` is answered only when what it names has happened.
"""

from tinyray._wire.messages.actors import *
from tinyray._wire.messages.calls import *
from tinyray._wire.messages.clients import *
from tinyray._wire.messages.draining import *
from tinyray._wire.messages.drivers import *
from tinyray._wire.messages.groups import *
from tinyray._wire.messages.heads import *
from tinyray._wire.messages.jobs import *
from tinyray._wire.messages.kv import *
from tinyray._wire.messages.leases import *
from tinyray._wire.messages.nodes import *
from tinyray._wire.messages.objects import *
from tinyray._wire.messages.packages import *
from tinyray._wire.messages.request import Request as Request
from tinyray._wire.messages.state import *
from tinyray._wire.messages.workers import *
