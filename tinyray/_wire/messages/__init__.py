"""Every control message, by who it goes to. Each is safe to repeat, to delay and to reorder.

A message whose name starts with `Await` is answered only when what it names has happened.
"""

from tinyray._wire.messages.common import *
from tinyray._wire.messages.core_worker import *
from tinyray._wire.messages.gcs import *
from tinyray._wire.messages.raylet import *
