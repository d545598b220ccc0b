"""Executing each request in its own process on this machine."""

import os
import pickle
import secrets
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from multiprocessing.connection import Client
from queue import SimpleQueue
from typing import Any, cast

from charbench import machine
from charbench.errors import InputError
from charbench.executors.cores import CoreAllocator
from charbench.executors.interface import Reply, make_timeout_failure, map_in_parallel, unwrap_reply
from charbench.executors.messages import STOP_TIMEOUT, ExitMessage, ResultMessage, StartMessage
from charbench.executors.requests import DescribeHost, DeviceRequest, HostInfo, Request
from charbench.schema.spec import Environment, Failure, Progress, ProgressCallback, Status

_SERVER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",  # needed for deterministic cuBLAS results
    # glibc would return a step's memory to the kernel, and take page faults for it in the next step.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
}

_MessageQueue = SimpleQueue[bytes | None]
"""The pickled messages of one request. None means that the server has disconnected."""


class LocalExecutor:
    """Starts one server process and acts as its client."""

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity or len(machine.list_usable_cores())
        self.is_alive, self._core_allocator = True, CoreAllocator(self.capacity)
        key = secrets.token_bytes(32)
        self._server, address = _start_server(key)
        self._connection = Client(address, authkey=key)
        self._request_ids, self._send_lock = count(), threading.Lock()
        self._queues: dict[int, _MessageQueue] = {}
        self._accelerators: dict[str, threading.Semaphore] = {}  # by device
        self._accelerator_lock = threading.Lock()
        self._reader = threading.Thread(target=self._route_messages, daemon=True)
        self._reader.start()

    def call[Answer](
        self, request: Request[Answer], timeout: float | None, progress: ProgressCallback | None = None
    ) -> Reply[Answer] | Failure:
        request_id, queue = next(self._request_ids), _MessageQueue()
        self._queues[request_id] = queue
        with self._reserve_accelerator(request):
            with self._send_lock, suppress(OSError):
                self._connection.send(
                    (request_id, StartMessage(pickle.dumps(request), timeout, request.needs_tracing))
                )
            result, exit_message = self._receive(queue, progress)
        del self._queues[request_id]

        if exit_message is None:
            return Failure(Status.FAILED, "the worker server ended before this run did")
        if result is None:
            return _make_exit_failure(exit_message, timeout)
        if isinstance(result.value, Failure):
            return replace(result.value, log=exit_message.log)
        return Reply(cast(Answer, result.value), exit_message.log, exit_message.seconds)

    def call_each[Answer](
        self, requests: Iterable[Request[Answer]], timeout: float | None
    ) -> list[Reply[Answer] | Failure]:
        return map_in_parallel(lambda request: self.call(request, timeout), requests, self.capacity)

    def reserve_cores(self, threads: int) -> AbstractContextManager[None]:
        return self._core_allocator.reserve(threads)

    def describe_host(self, device: str) -> HostInfo:
        return unwrap_reply(self.call(DescribeHost(device), None), f"device {device}")

    @cached_property
    def version(self) -> str:
        """The digest of the harness's code, as the server imported it."""
        return self.describe_host("cpu").version

    def list_environments(self, device: str) -> list[Environment]:
        return [self.describe_host(device).environment]

    def close(self) -> None:
        self._server.terminate()
        self._reader.join(STOP_TIMEOUT + 10)  # the thread ends when the server exits
        self._server.kill()  # if it is stuck; its workers die with it
        self._server.wait()
        self._reader.join()
        with self._send_lock:
            self._connection.close()

    def _reserve_accelerator(self, request: Request[Any]) -> AbstractContextManager[object]:
        """Return the semaphore of the request's accelerator. Waiting here does not count to the timeout."""
        if not isinstance(request, DeviceRequest) or (device := request.spec.device) == "cpu":
            return nullcontext()
        with self._accelerator_lock:
            if device not in self._accelerators:
                self._accelerators[device] = threading.Semaphore(self.describe_host(device).accelerator_count)
            return self._accelerators[device]

    def _receive(
        self, queue: _MessageQueue, progress: ProgressCallback | None
    ) -> tuple[ResultMessage | None, ExitMessage | None]:
        result = None
        while self.is_alive or not queue.empty():
            pickled = queue.get()
            if pickled is None:
                break
            message = pickle.loads(pickled)
            if isinstance(message, ExitMessage):
                return result, message
            if isinstance(message, ResultMessage):
                result = message
            elif isinstance(message, Progress) and progress:
                progress(message)
        return result, None

    def _route_messages(self) -> None:
        """Route server messages to per-request queues until EOF."""
        with suppress(EOFError, OSError):
            while True:
                request_id, message = self._connection.recv()
                self._queues[request_id].put(message)
        self.is_alive = False
        for queue in list(self._queues.values()):
            queue.put(None)


def _start_server(key: bytes) -> tuple[subprocess.Popen[bytes], str]:
    """Start a server, and return its process and the address at which it accepts a client with `key`."""
    server = subprocess.Popen(
        [sys.executable, "-P", "-c", "from charbench.executors.server import main; main()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **_SERVER_ENVIRONMENT},
        start_new_session=True,  # Ctrl-C is for the command, which then stops the server
    )
    assert server.stdin
    assert server.stdout
    with server.stdin as stdin:
        stdin.write(key)
    with server.stdout as stdout:
        address = stdout.readline().decode().strip()
    if not address:
        raise InputError(f"the worker server did not start (exit status {server.wait()}); see above")
    return server, address


def _make_exit_failure(exit_message: ExitMessage, timeout: float | None) -> Failure:
    if exit_message.timed_out:
        return make_timeout_failure(timeout, exit_message.log)
    if exit_message.code >= 0:
        message = f"its process exited with status {exit_message.code} before it had a result"
    else:
        signal_number = -exit_message.code
        name = (
            signal.Signals(signal_number).name
            if signal_number in list(signal.Signals)
            else f"signal {signal_number}"
        )
        cause = "most likely for lack of memory" if name == "SIGKILL" else signal.strsignal(signal_number)
        message = f"its process was killed by {name} ({cause})"
    return Failure(Status.FAILED, message, log=exit_message.log)
