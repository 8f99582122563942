"""Where a node process begins. Its arguments are descriptors: of its plan, and of a pipe to report on."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import sys

from tinyray._node.logs import RotatingStderr
from tinyray._node.plan import NodePlan
from tinyray._process import machine
from tinyray._process.tree import ProcessTree
from tinyray._wire import access
from tinyray.exceptions import RayError


def main(plan_fd: int, report_fd: int | None = None) -> int:
    with open(plan_fd) as file:
        plan = NodePlan(**json.load(file))
    handler = RotatingStderr(plan.log) if plan.log else logging.StreamHandler()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("tinyray").setLevel(logging.INFO)

    def report(outcome: object) -> None:
        nonlocal report_fd
        if report_fd is not None:
            with contextlib.suppress(BrokenPipeError), open(report_fd, "w") as pipe:
                pipe.write(json.dumps(outcome) + "\n")
            report_fd = None

    try:
        token = access.read_token() if plan.address else access.ensure_token()
        os.environ[access.TOKEN_VARIABLE] = token  # for the workers
        machine.raise_descriptor_limit()
        with contextlib.closing(ProcessTree()) as tree:
            # Only now, so that the spawner loads trio while this process does.
            import trio

            from tinyray._node.standalone import StandaloneNode

            trio.run(StandaloneNode(plan, tree, token, report).run)
    except (OSError, RayError) as error:
        print(f"Error: {error}", file=sys.stderr)
        report(str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3])))
