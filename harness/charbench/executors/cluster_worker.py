"""The code that runs on a Dask worker. It keeps one server per client until that client disconnects."""

import asyncio
import pickle
import threading
from contextlib import suppress
from dataclasses import astuple, dataclass, field, replace
from typing import Any

lazy from distributed import get_worker

from charbench.data.corpus import Corpus
from charbench.executors.cluster_checkpoints import CheckpointMirror, get_metadata_keys, name_checkpoints
from charbench.executors.interface import Reply
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import DescribeHost, DeviceRequest, HostInfo, ResumableRequest
from charbench.schema.spec import Failure, Progress, Status
from charbench.storage.scratch import ScratchDirectory
from charbench.storage.store import Store

_POLL_SECONDS = 2
_CHECKPOINT_DIRECTORY = "checkpoints"


@dataclass
class _ClientSession:
    """One client's resources on this worker."""

    server: LocalExecutor = field(default_factory=LocalExecutor)
    scratch: ScratchDirectory = field(default_factory=ScratchDirectory)
    corpora: dict[str, Corpus] = field(default_factory=dict)  # as stored in `scratch`, by digest


_sessions: dict[str, _ClientSession] = {}  # by Dask client id
_lock = threading.Lock()


def get_resource_name(device: str) -> str:
    return f"charbench {device}"


async def describe_host(client_id: str, device: str, dask_worker: Any) -> Reply[HostInfo] | Failure:
    """Return this worker's `HostInfo`, and register its accelerator count as a Dask resource."""
    # In a thread, or the worker's event loop would be blocked, and with it the heartbeat.
    reply = await asyncio.to_thread(
        lambda: _get_session(client_id, dask_worker).server.call(DescribeHost(device), None)
    )
    resource = get_resource_name(device)
    if (
        isinstance(reply, Reply)
        and reply.value.accelerator_count
        and resource not in dask_worker.state.total_resources
    ):
        await dask_worker.set_resources(**{resource: reply.value.accelerator_count})
    return reply


def execute_request(
    client_id: str, version: str, key: str, pickled_request: bytes, corpus: Corpus, timeout: float | None
) -> Reply[Any] | Failure:
    worker = get_worker()
    session = _get_session(client_id, worker)
    if session.server.version != version:  # this worker joined after the version check
        return Failure(Status.FAILED, "its worker has another version of charbench")
    with _lock:
        if corpus.digest not in session.corpora:
            session.corpora[corpus.digest] = Store(session.scratch.path).save_corpus(corpus)
    request = replace(pickle.loads(pickled_request), corpus=session.corpora[corpus.digest])
    mirrors = []
    if isinstance(request, ResumableRequest):
        directory = session.scratch.path / _CHECKPOINT_DIRECTORY
        mirrors = [
            CheckpointMirror(worker, client_id, directory / name) for name in name_checkpoints(request, key)
        ]
        paths = dict(zip(("path", "branch_path"), (mirror.path for mirror in mirrors), strict=False))
        request = replace(request, checkpoint=replace(request.checkpoint, **paths))  # type: ignore[arg-type]
    for mirror in mirrors:
        mirror.download()

    def report_progress(progress: Progress) -> None:
        uploaded = [mirror.path.name for mirror in mirrors if mirror.upload()]
        message = {"request": key, "progress": astuple(progress), "checkpoints": uploaded}
        worker.log_event(get_progress_topic(client_id), message)

    with session.server.reserve_cores(request.spec.threads if isinstance(request, DeviceRequest) else 1):
        reply = session.server.call(request, timeout, report_progress)
    if client_id in _sessions:  # else `stop_session` takes the checkpoints
        for mirror in mirrors:
            mirror.upload()
            mirror.path.unlink(missing_ok=True)
    return reply


def get_progress_topic(client_id: str) -> str:
    return f"progress of {client_id}"


async def stop_session(client_id: str) -> dict[str, bytes]:
    """Stop the client's requests, and return their last checkpoints by name."""
    return await asyncio.to_thread(_remove_session, client_id)


def _get_session(client_id: str, worker: Any) -> _ClientSession:
    with _lock:
        if client_id not in _sessions:
            _sessions[client_id] = _ClientSession()
            worker.loop.add_callback(_stop_on_disconnect, client_id, worker)
        elif not _sessions[client_id].server.is_alive:
            _sessions[client_id].server = LocalExecutor()
        return _sessions[client_id]


async def _stop_on_disconnect(client_id: str, worker: Any) -> None:
    """Poll the scheduler and stop the session once its client is gone, as a killed client cannot do so."""
    while client_id in _sessions:
        await asyncio.sleep(_POLL_SECONDS)
        with suppress(OSError):  # a worker that loses its scheduler permanently exits with its servers
            events = await worker.scheduler.events(topic=client_id)
            if any(event["action"] == "remove-client" for _, event in events):
                await stop_session(client_id)
                await worker.scheduler.set_metadata(keys=get_metadata_keys(client_id), value={})


def _remove_session(client_id: str) -> dict[str, bytes]:
    with _lock:
        session = _sessions.pop(client_id, None)
    if session is None:
        return {}
    session.server.close()
    paths = session.scratch.path.glob(f"{_CHECKPOINT_DIRECTORY}/[!.]*")
    checkpoints = {path.name: path.read_bytes() for path in paths}
    session.scratch.remove()
    return checkpoints
