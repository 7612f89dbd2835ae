"""Wait for many nodes at once, so that a trial costs the slowest node's round trips and not their sum."""

from __future__ import annotations

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def at_once(work: Callable[[T], R], items: Collection[T]) -> list[R]:
    """Do the work for all items in parallel, and return the results in order. A single item needs no thread.

    The first error is raised only when all the work has ended, so that the caller can undo all of it.
    """
    if len(items) < 2:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(len(items))  # it starts a thread only while the others are busy
    try:
        wait(outcomes := [pool.submit(work, item) for item in items])
    except RuntimeError:  # the system allows no more threads
        pool.shutdown(cancel_futures=True)
        raise
    finally:
        pool.shutdown(wait=False)  # outside a trial, Ctrl-C must not wait for a hung node
    return [outcome.result() for outcome in outcomes]
