"""The interface of the local and cluster executors, and their threading functions."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager
from dataclasses import dataclass
from threading import Thread
from typing import Protocol

from charbench.errors import InputError
from charbench.executors.requests import RunRequest
from charbench.schema.spec import Environment, Failure, ProgressCallback, Status


@dataclass(frozen=True)
class Reply[Answer]:
    """The response to a request that succeeded. A request that failed gets a `Failure`."""

    value: Answer
    log: str  # the worker's stdout and stderr
    seconds: float  # the worker's lifetime


class Executor(Protocol):
    """Executes run requests. Its methods are thread-safe."""

    capacity: int

    def list_environments(self, device: str) -> list[Environment]:
        """Return the environments that a run on `device` may get. Raise `InputError` if there is none."""

    def call[Answer](
        self, request: RunRequest[Answer], timeout: float | None, progress: ProgressCallback | None = None
    ) -> Reply[Answer] | Failure: ...

    def reserve_cores(self, threads: int) -> AbstractContextManager[None]:
        """Return a context that waits for the cores of a run with `threads` threads, and holds them."""

    def close(self) -> None: ...


def unwrap_reply[Answer](reply: Reply[Answer] | Failure, subject: str) -> Answer:
    """Return the reply's value, or raise `InputError` about `subject` if it is a `Failure`."""
    if isinstance(reply, Failure):
        raise InputError(reply.message if reply.is_input_error else f"{subject}: {reply.message}")
    return reply.value


def make_timeout_failure(timeout: float | None, log: str) -> Failure:
    return Failure(Status.TIMEOUT, f"killed at the timeout of {timeout:g} s", log=log)


def run_in_background[Result](function: Callable[[], Result]) -> Future[Result]:
    """Call `function` on a daemon thread, which unlike a pool's thread does not block the exit."""
    future: Future[Result] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    Thread(target=resolve_future, daemon=True).start()
    return future


def map_in_parallel[Item, Answer](
    function: Callable[[Item], Answer], items: Iterable[Item], max_workers: int
) -> list[Answer]:
    """Return `function(item)` for each item, in order. The first error is raised and cancels the rest."""
    pool = ThreadPoolExecutor(max_workers)
    try:
        futures = [pool.submit(function, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # closing the executor ends the running calls
