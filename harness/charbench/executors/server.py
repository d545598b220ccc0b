"""The process that every worker is forked from. It has imported torch, but no plugin and no CUDA.

It is single-threaded, so that forking is safe, and never unpickles a request. It relays a worker's messages,
stops it at its deadline, and reports its exit. When the client disconnects, it stops all workers and exits.
A worker is stopped with SIGTERM, on which it may save a checkpoint, and is killed if it takes too long.
"""

import faulthandler
import gc
import multiprocessing.util
import os
import pickle
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection, Listener, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from charbench.executors.messages import STOP_TIMEOUT, ExitMessage, StartMessage
from charbench.storage.scratch import ScratchDirectory

_DISPATCH_MODULE = "charbench.executors.dispatch"  # imported after connecting, so the client does not wait
_USE_FORK = sys.platform == "linux"  # elsewhere that is unsafe or impossible, and workers are spawned
_MAX_LOG_BYTES = 2**16  # only the end of a longer log is kept


@dataclass
class _Worker:
    process: BaseProcess
    pipe: Connection
    directory: Path
    start_time: float
    timeout: float | None
    kill_time: float | None = None  # set once it has been asked to stop

    def has_timed_out(self) -> bool:
        return bool(self.timeout and time.monotonic() > self.start_time + self.timeout)

    def request_stop(self) -> float:
        """Send SIGTERM once, and return the seconds that the worker has left."""
        if self.kill_time is None:
            self.kill_time = time.monotonic() + STOP_TIMEOUT
            self.process.terminate()
        return max(0.0, self.kill_time - time.monotonic())

    def wait_or_kill(self) -> None:
        self.process.join(self.request_stop())
        self.kill()

    def kill(self) -> None:
        _kill_group(self.process.pid)
        self.process.kill()
        self.process.join()

    def read_log(self) -> str:
        try:
            with (self.directory / "log").open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - _MAX_LOG_BYTES))
                return file.read().decode(errors="replace")
        except OSError:
            return ""


def _run_worker(
    start_message: StartMessage, pipe: Connection, directory: Path, inherited_client: Connection | None
) -> None:
    """Execute one request and exit. This is the entry point of a worker process."""
    if inherited_client:
        inherited_client.close()
    _isolate_process()
    try:
        _redirect_output(directory / "log", start_message.timeout)
    except FileNotFoundError:  # the server was stopped during this worker's start, and removed `directory`
        os._exit(1)
    # Not TMPDIR: torch keeps its precompiled headers there, for the next build.
    os.environ["CHARBENCH_JOB_DIRECTORY"] = str(directory)
    import_module(_DISPATCH_MODULE).execute_request(start_message.pickled_request, pipe.send)
    os._exit(0)  # a thread that a plugin left running must not keep the worker alive


def _isolate_process() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        os.setsid()  # so that its descendants can be killed with it
    with suppress(OSError):  # the OOM killer should choose a worker, not the command
        Path("/proc/self/oom_score_adj").write_text("1000", encoding="ascii")
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _redirect_output(path: Path, timeout: float | None) -> None:
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable()
    if timeout:  # so that the log shows where it hangs
        faulthandler.dump_traceback_later(max(timeout - 0.2, timeout / 2))


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    _kill_group(os.getpid())
    os._exit(1)


def _kill_group(leader_pid: int | None) -> None:
    if sys.platform != "win32" and leader_pid:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader_pid, signal.SIGKILL)


class _Server:
    _client: Connection

    def __init__(self) -> None:
        self._scratch, self._pid = ScratchDirectory(), os.getpid()
        self._workers: dict[int, _Worker] = {}  # by request id

    def connect(self, key: bytes) -> None:
        with Listener(authkey=key) as listener:
            print(listener.address, flush=True)
            os.dup2(2, 1)
            self._client = listener.accept()

    def serve(self) -> None:
        while True:
            pipes = [worker.pipe for worker in self._workers.values() if not worker.pipe.closed]
            sentinels = [worker.process.sentinel for worker in self._workers.values()]
            # Always use a timeout: a signal that arrives just before the wait is handled only after it.
            if self._client in wait([self._client, *pipes, *sentinels], 0.1):
                self._start_worker(*self._client.recv())
            for request_id, worker in list(self._workers.items()):
                self._poll_worker(request_id, worker)

    def _start_worker(self, request_id: int, start_message: StartMessage) -> None:
        if start_message.needs_tracing and _USE_FORK:
            import_module(_DISPATCH_MODULE).preload_modules(for_tracing=True)
        gc.freeze()  # else a child's collector would touch, and so copy, every page
        context = multiprocessing.get_context("fork" if _USE_FORK else "spawn")
        receiver, sender = context.Pipe(duplex=False)
        directory = self._scratch.path / str(request_id)
        directory.mkdir()
        arguments = (start_message, sender, directory, self._client if _USE_FORK else None)
        process = context.Process(target=_run_worker, args=arguments)  # type: ignore[attr-defined]
        start_time = time.monotonic()
        process.start()
        sender.close()
        self._workers[request_id] = _Worker(process, receiver, directory, start_time, start_message.timeout)

    def _poll_worker(self, request_id: int, worker: _Worker) -> None:
        if worker.process.is_alive() and (not worker.has_timed_out() or worker.request_stop()):
            self._relay_messages(request_id, worker)
            return
        worker.kill()  # and its descendants
        self._relay_messages(request_id, worker)
        assert worker.process.exitcode is not None
        exit_message = ExitMessage(
            worker.process.exitcode,
            worker.kill_time is not None,
            worker.read_log(),
            time.monotonic() - worker.start_time,
        )
        self._client.send((request_id, pickle.dumps(exit_message)))
        worker.pipe.close()
        worker.process.close()
        shutil.rmtree(worker.directory, ignore_errors=True)
        del self._workers[request_id]

    def _relay_messages(self, request_id: int, worker: _Worker) -> None:
        while not worker.pipe.closed:
            try:
                if not worker.pipe.poll():  # which on Windows raises once the worker has closed its end
                    return
                message = worker.pipe.recv_bytes()
            except EOFError, OSError:
                worker.pipe.close()
            else:
                self._client.send((request_id, message))

    def shut_down(self) -> None:
        if os.getpid() != self._pid:  # a new worker that has not yet replaced its signal handler
            os._exit(1)
        try:
            for stop in (_Worker.request_stop, _Worker.wait_or_kill):
                for worker in self._workers.values():
                    with suppress(ValueError, AssertionError):  # it was being closed
                        stop(worker)
            self._scratch.remove()
            Path(multiprocessing.util.get_temp_dir()).rmdir()  # where the listener's socket was
        finally:
            os._exit(0)  # a normal interpreter shutdown with torch takes half a second


def main() -> None:
    server = _Server()
    signal.signal(signal.SIGTERM, lambda *_: server.shut_down())  # before the client can send it
    server.connect(sys.stdin.buffer.read())
    gc.disable()  # importing creates little garbage, and collecting takes a fifth of the time
    if _USE_FORK:
        import_module(_DISPATCH_MODULE).preload_modules(for_tracing=False)
    with suppress(EOFError, ConnectionError):
        server.serve()
    server.shut_down()
