"""Timers for the phases of a run, and for time that excludes waiting for a core."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from time import perf_counter

_SCHEDSTAT_PATH = Path("/proc/thread-self/schedstat")
_HAS_SCHEDSTAT = sys.platform == "linux" and _SCHEDSTAT_PATH.exists()


def _read_wait_seconds(schedstat_path: Path = _SCHEDSTAT_PATH) -> float:
    return int(schedstat_path.read_bytes().split()[1]) / 1e9 if _HAS_SCHEDSTAT else 0.0


def read_active_time() -> float:
    """Return wall time minus this thread's time spent waiting for a core, if the OS reports that."""
    while True:
        waited_before, now, waited_after = _read_wait_seconds(), perf_counter(), _read_wait_seconds()
        if waited_before == waited_after:  # otherwise it waited between the readings, which are inconsistent
            return now - waited_after


class Stopwatch:
    """Measures wall time minus the longest wait for a core of any thread, for multithreaded work."""

    def __init__(self, threads: int) -> None:
        self._waits = _read_thread_waits() if threads > 1 and _HAS_SCHEDSTAT else None
        self._start_time = read_active_time() if self._waits is None else perf_counter()

    def read_active_seconds(self) -> float:
        if self._waits is None:
            return read_active_time() - self._start_time
        waits = [waited - self._waits.get(thread, 0.0) for thread, waited in _read_thread_waits().items()]
        return max(0.0, perf_counter() - self._start_time - max(waits))


def _read_thread_waits() -> dict[Path, float]:
    waits = {}
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread has just exited
            waits[thread] = _read_wait_seconds(thread / "schedstat")
    return waits


class PhaseTimer:
    """Divides the time since its creation among named phases, which sum to the total."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._last_time = perf_counter()

    def record_phase(self, name: str) -> float:
        """Add the time since the previous call to the phase `name`, and return it in seconds."""
        now = perf_counter()
        elapsed, self._last_time = now - self._last_time, now
        self.seconds[name] += elapsed
        return elapsed

    def reassign_time(self, names: Iterable[str], to: str) -> None:
        """Move the time of the phases `names` to the phase `to`, and reset them to 0."""
        self.seconds[to] += sum(self.seconds.pop(name, 0.0) for name in names)
