"""Keep a pod alive, as its first process, until orch's agent ends or fails to come.

The agent holds a named pipe open, and ends when its connection closes, however orch dies.
"""

import contextlib
import os
import signal
import sys
import time


def reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def evicted(*_: object) -> None:
    """Free the devices at once, and keep the pod for long enough that orch can read why it had to go."""
    if os.getpid() == 1:  # only then are all the processes in sight this container's
        with contextlib.suppress(ProcessLookupError):
            os.kill(-1, signal.SIGKILL)
        time.sleep(10)
    sys.exit(1)


def main(pipe: str, patience_seconds: int) -> None:
    signal.signal(signal.SIGCHLD, reap)
    signal.signal(signal.SIGTERM, evicted)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("orch never connected to this pod."))
    os.mkfifo(pipe)
    signal.alarm(patience_seconds)
    held = os.open(pipe, os.O_RDONLY)
    signal.alarm(0)
    os.read(held, 1)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
