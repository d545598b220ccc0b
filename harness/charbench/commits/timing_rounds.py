"""One timing round: a new process on each side, and the two alternate time slices on the same core."""

import secrets
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Listener

import msgspec
import numpy as np

from charbench import machine
from charbench.analysis.speed_changes import TimingRound
from charbench.commits.side import Side, SideError
from charbench.executors.interface import run_in_background

_SLICE_SECONDS = 0.005  # far shorter than a busy machine's speed fluctuations, so both sides see them
_WARM_UP_SLICES = 4
_ROUND_SECONDS = 1.0  # the total training time of both sides
_MIN_SLICES = 4


class TimingError(SideError):
    def __init__(self, side: Side, cause: BaseException | None) -> None:
        super().__init__(f"it failed while it was timed: {cause}")
        self.side = side


@dataclass(frozen=True)
class _TimedProcess:
    """A side's timed process. If it exits early, `completion` has the exception."""

    side: Side
    connection: Future[Connection]
    completion: Future[None]

    def wait_until_ready(self) -> None:
        wait([self.connection, self.completion], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
        if not self.connection.done():
            raise self._make_timing_error()
        self._receive()

    def time_steps(self, step_count: int) -> list[float]:
        """Train `step_count` steps, and return [characters, seconds]."""
        try:
            self.connection.result().send_bytes(msgspec.json.encode(step_count))
        except OSError:
            raise self._make_timing_error() from None
        return msgspec.json.decode(self._receive())[:2]

    def _receive(self) -> bytes:
        try:
            return self.connection.result().recv_bytes()
        except EOFError, OSError:
            raise self._make_timing_error() from None

    def _make_timing_error(self) -> TimingError:
        return TimingError(self.side, self.completion.exception())


def run_timing_round(runs: list[tuple[Side, str]], threads: int, round_index: int) -> TimingRound:
    """Time one round. `runs` has the base and the new side, each with the id of a run that it has stored."""
    with ExitStack() as stack:
        base, new = (
            stack.enter_context(_start_timed_process(side, run_id, _select_cores(threads, round_index)))
            for side, run_id in runs
        )
        base.wait_until_ready()
        new.wait_until_ready()
        step_count = 1
        for _ in range(_WARM_UP_SLICES):
            min_seconds = min(base.time_steps(step_count)[1], new.time_steps(step_count)[1])
            step_count = max(
                1, min(8 * step_count, round(step_count * _SLICE_SECONDS / max(min_seconds, 1e-6)))
            )
        order = -1 if round_index % 2 else 1  # the side that goes first may be favoured
        first, second = (base, new)[::order]
        slices: list[list[list[float]]] = []
        elapsed_seconds = 0.0
        while elapsed_seconds < _ROUND_SECONDS or len(slices) < _MIN_SLICES:
            slices.append([first.time_steps(step_count), second.time_steps(step_count)])
            elapsed_seconds += slices[-1][0][1] + slices[-1][1][1]
    characters, seconds = np.array(slices)[:, ::order].T  # each (2, slices)
    return TimingRound(characters, seconds)


def _select_cores(threads: int, round_index: int) -> list[int]:
    """Return `threads` cores, rotated by `round_index` in case one core is always busier."""
    physical_cores = [siblings[0] for siblings in machine.list_physical_cores()]
    cores = physical_cores if threads <= len(physical_cores) else machine.list_usable_cores()
    return [cores[(round_index + offset) % len(cores)] for offset in range(threads)]


@contextmanager
def _start_timed_process(side: Side, run_id: str, cores: list[int]) -> Iterator[_TimedProcess]:
    key = secrets.token_bytes(32)
    with Listener(authkey=key) as listener:
        completion = run_in_background(partial(side.run_timing, run_id, str(listener.address), key, cores))
        process = _TimedProcess(side, run_in_background(listener.accept), completion)
        try:
            yield process
        except SideError:  # the other side's process may still be starting, and the base is needed again
            wait([process.connection, completion], return_when=FIRST_COMPLETED)  # type: ignore[arg-type]
            _stop_timed_process(process)
            raise
        _stop_timed_process(process)


def _stop_timed_process(process: _TimedProcess) -> None:
    if process.connection.done():
        process.connection.result().close()
    wait([process.completion])
