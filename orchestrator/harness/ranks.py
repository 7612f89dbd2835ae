"""Pass messages between the meters of a job's ranks, through torch's rendezvous store and so by no device."""

from __future__ import annotations

import json
import sys
from datetime import timedelta
from itertools import count
from typing import Any

_PATIENCE = timedelta(days=1)  # The launch's deadline is the supervisor's business.
_meters = count()


class Alone:
    """The messages of a job with one rank, which go nowhere."""

    rank = 0
    size = 1

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's value on rank 0, and an empty list on the others."""
        return [value]

    def broadcast(self, value: Any) -> Any:
        """Return rank 0's value on every rank. Calls must alternate with `gather`."""
        return value


class Ranks(Alone):
    """The messages of a job with several ranks, once torch.distributed is initialized."""

    def __init__(self, distributed: Any) -> None:
        self.rank = distributed.get_rank()
        self.size = distributed.get_world_size()
        # A gloo group beside NCCL's would need its own route between nodes. The store is connected already.
        store = distributed.distributed_c10d._get_default_store()
        self._store = distributed.PrefixStore(f"orch-meter-{next(_meters)}", store)

    def gather(self, value: Any) -> list[Any]:
        if self.rank:
            self._store.set(f"from-{self.rank}", json.dumps(value))
            return []
        return [value, *(self._take(f"from-{rank}") for rank in range(1, self.size))]

    def broadcast(self, value: Any) -> Any:
        if self.rank:
            return self._take(f"to-{self.rank}")
        self._store.multi_set(
            [f"to-{rank}" for rank in range(1, self.size)], [json.dumps(value)] * (self.size - 1)
        )
        return value

    def _take(self, key: str) -> Any:
        self._store.wait([key], _PATIENCE)
        value = json.loads(self._store.get(key))
        self._store.delete_key(key)
        return value


def find_ranks(world_size: int) -> Alone:
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return Ranks(distributed) if distributed.get_world_size() > 1 else Alone()
    if world_size > 1:
        raise SystemExit(
            f"This launch has {world_size} ranks, whose meters must agree. "
            "Call torch.distributed.init_process_group() before job.meter()."
        )
    return Alone()
