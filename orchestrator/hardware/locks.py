"""Lock devices, so that two runs can't share one unnoticed.

A lock is a socket in Linux's abstract namespace, on the device's own node. It is seen by every user and every
`--base`, leaves no file, and ends with the process, however that dies.
"""

from __future__ import annotations

import errno
import socket

from orchestrator.files import value_sha256


class DeviceLocks:
    """The device locks that this process holds. They last for as long as this object."""

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def take(self, device_id: str, run_id: str) -> bool:
        """Lock a device for a run, and return False if another run holds it.

        A run may lock a device twice, because it may reach one machine under two names.
        """
        if not (mark := bind(f"orch/device/{value_sha256([device_id, run_id])[:32]}")):
            return True
        if not (lock := bind(f"orch/device/{value_sha256(device_id)[:32]}")):
            mark.close()
            return False
        self._held += [mark, lock]
        return True


def bind(name: str) -> socket.socket | None:
    """Return a socket bound to an abstract name, or None if the name is taken."""
    lock = socket.socket(socket.AF_UNIX)
    try:
        lock.bind(f"\0{name}")
    except OSError as error:
        lock.close()
        if error.errno != errno.EADDRINUSE:
            raise
        return None
    return lock
