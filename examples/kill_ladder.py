"""Shows how actors end: when asked, at the deadline, and at once.

python examples/kill_ladder.py
"""

import ctypes
import signal

import tinyray
from tinyray.exceptions import ActorDiedError


@tinyray.remote
class Polite:
    def __ray_shutdown__(self) -> None:
        print("tidying up")


@tinyray.remote
class Stubborn:
    def __init__(self) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)

    def __ray_shutdown__(self) -> None:
        print("refusing to leave")
        while True:
            ctypes.PyDLL(None).sleep(3600)  # with the GIL held, so that no Python code can run


def show(title: str, actor: tinyray.actor.ActorHandle, **how: object) -> None:
    tinyray.get(actor.__ray_ready__.remote())
    tinyray.kill(actor, wait=True, **how)
    try:
        tinyray.get(actor.__ray_ready__.remote())
    except ActorDiedError as error:
        print(f"{title}: ended by {error.death.step} after {error.death.seconds:.3f} s")


with tinyray.init(num_cpus=1):
    show("polite, asked", Polite.remote(), force=False)
    show("stubborn, asked", Stubborn.remote(), force=False, timeout=0.5)
    show("stubborn, forced", Stubborn.remote())
