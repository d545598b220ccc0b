"""Allocating one machine's cores to runs with different thread counts."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from charbench import machine


class CoreAllocator:
    """A single-threaded run takes one slot. A run with N threads takes the slots of N physical cores."""

    def __init__(self, jobs: int) -> None:
        self._physical_core_count = len(machine.list_physical_cores())
        self._slot_count = max(jobs, len(machine.list_usable_cores()))
        self._free_slots, self._acquire_lock = threading.Semaphore(self._slot_count), threading.Lock()

    @contextmanager
    def reserve(self, threads: int) -> Iterator[None]:
        requested_slots = (
            math.ceil(self._slot_count * threads / self._physical_core_count) if threads > 1 else 1
        )
        slot_count = min(self._slot_count, requested_slots)
        with self._acquire_lock:  # one run acquires at a time, so partial reservations cannot deadlock
            for _ in range(slot_count):
                self._free_slots.acquire()
        try:
            yield
        finally:
            self._free_slots.release(slot_count)
