"""Find a recent Python on another node, and start the agent in it. Any Python 3 can run this with `-c`."""

import os
import shutil
import sys
import tempfile


def main():  # type: () -> None
    size, source = int(sys.argv[1]), sys.argv[2]
    if sys.version_info < (3, 10):  # noqa: UP036
        for python in filter(None, map(shutil.which, sys.argv[3:])):
            os.execv(python, [python, "-I", "-c", "\n".join([source, "main()"]), str(size), source])
        sys.exit("orch needs Python 3.10 or later there, to look at the hardware. Put one on the PATH.")
    with tempfile.TemporaryFile(buffering=0) as archive:
        while size:
            size -= archive.write(os.read(0, size) or sys.exit(1))
        sys.path.insert(0, os.path.join("/proc/self/fd", str(archive.fileno())))  # noqa: PTH118
        from orchestrator.backends.nodes import agent

        agent.main()
