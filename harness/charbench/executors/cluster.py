"""Executing runs on a Dask cluster. Each Dask worker forwards them to its own local server."""

import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from charbench.data.corpus import Corpus
from charbench.errors import InputError, format_error
from charbench.executors import cluster_worker
from charbench.executors.cluster_checkpoints import CheckpointRelay, name_checkpoints
from charbench.executors.interface import Reply
from charbench.executors.requests import (
    DeviceRequest,
    RunRequest,
)
from charbench.schema.spec import Environment, Failure, Progress, ProgressCallback, Status

_CONNECT_TIMEOUT = 4
_WORKER_TIMEOUT = 600  # a batch system may take a while to start one
_WORKER_POLL_SECONDS = 30
_STATUS_POLL_SECONDS = 1.0
_MAX_IN_FLIGHT = 256  # enough to also occupy workers that join later


class ClusterExecutor:
    def __init__(self, address: str, version: str, capacity: int | None) -> None:
        """Connect to `address`. `version` is the digest of the local harness, which workers must match."""
        try:
            import distributed
        except ImportError:
            raise InputError("--scheduler needs Dask: install charbench with its extra [cluster]") from None
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot reach a Dask scheduler at {address}: {format_error(error)}") from None
        self.capacity = capacity or _MAX_IN_FLIGHT
        self._version, self._client_id = version, self._client.id
        self._workers_by_device: dict[str, list[str] | None] = {}  # None means all workers
        self._workers_by_environment: dict[Environment | None, list[str]] = {}
        self._corpora: dict[str, Any] = {}  # futures, by digest
        self._send_lock = threading.Lock()
        self._listeners: dict[str, ProgressCallback] = {}  # by the key of their request
        self._checkpoints = CheckpointRelay(self._client)
        self._is_closing = False
        self._client.subscribe_topic(
            cluster_worker.get_progress_topic(self._client_id), self._forward_progress
        )

    def has_workers(self, device: str = "cpu") -> bool:
        connected_workers, device_workers = self._client.nthreads(), self._workers_by_device.get(device)
        return bool(
            connected_workers if device_workers is None else connected_workers.keys() & device_workers
        )

    def list_environments(self, device: str) -> list[Environment]:
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_TIMEOUT)
            replies = self._client.run(cluster_worker.describe_host, self._client_id, device)
        except Exception as error:  # Dask passes on whatever a worker raised
            raise InputError(
                f"the cluster has no worker that can run charbench ({format_error(error)}); "
                "install it wherever the scheduler and the workers run"
            ) from None
        hosts = {worker: reply.value for worker, reply in replies.items() if isinstance(reply, Reply)}
        if not hosts:
            raise InputError(f"on no worker of the cluster: {next(iter(replies.values())).message}")
        for worker, host in hosts.items():
            if host.version != self._version:
                raise InputError(
                    f"the worker {worker} has a different version of charbench; install this machine's"
                )
            self._workers_by_environment.setdefault(host.environment, []).append(worker)
        self._workers_by_device[device] = None if device == "cpu" else list(hosts)
        return list(dict.fromkeys(host.environment for host in hosts.values()))

    def call[Answer](
        self, request: RunRequest[Answer], timeout: float | None, progress: ProgressCallback | None = None
    ) -> Reply[Answer] | Failure:
        key = uuid.uuid4().hex
        if progress:
            self._listeners[key] = progress
        checkpoints = name_checkpoints(request, key)
        try:
            self._checkpoints.upload(checkpoints)
            reply = self._wait_for_result(
                self._submit(request, key, timeout), checkpoints, request.spec.device
            )
        except Exception as error:  # for example, successive workers died while executing it
            reply = Failure(Status.FAILED, f"the cluster could not run it: {format_error(error)}")
        self._listeners.pop(key, None)
        if not self._is_closing:
            with suppress(Exception):  # the cluster may be gone
                self._checkpoints.release(checkpoints)
        return reply

    def _forward_progress(self, event: tuple[float, dict[str, Any]]) -> None:
        _, message = event
        self._checkpoints.mark_changed(message["checkpoints"])
        if listener := self._listeners.get(message["request"]):
            listener(Progress(*message["progress"]))

    def reserve_cores(self, threads: int) -> AbstractContextManager[None]:
        return nullcontext()  # each Dask worker allocates its own cores

    def close(self) -> None:
        self._is_closing = True
        with suppress(Exception):  # the cluster may be gone
            self._client.cancel(list(self._corpora.values()))  # also cancels the pending runs
            replies = self._client.run(cluster_worker.stop_session, self._client_id, on_error="ignore")
            self._checkpoints.close(reply for reply in replies.values() if reply)
        self._client.close()

    def _submit(self, request: RunRequest[Any], key: str, timeout: float | None) -> Any:
        placement: dict[str, Any] = {}
        if isinstance(request, DeviceRequest) and request.spec.device != "cpu":
            placement = {"resources": {cluster_worker.get_resource_name(request.spec.device): 1}}
        elif workers := self._workers_by_environment.get(request.preferred_environment):
            placement = {"workers": workers, "allow_other_workers": True}
        without_corpus = pickle.dumps(replace(request.inline_files(), corpus=None))  # type: ignore[arg-type]
        return self._client.submit(
            cluster_worker.execute_request,
            self._client_id,
            self._version,
            key,
            without_corpus,
            self._upload_corpus(request.corpus),
            timeout,
            priority=int(not request.needs_tracing),  # a trained model does not wait behind new trainings
            pure=False,
            **placement,
        )

    def _upload_corpus(self, corpus: Corpus) -> Any:
        """Return the future of `corpus`, which is uploaded once.

        It is a task rather than scattered data, so that the scheduler can resend it to any worker.
        """
        with self._send_lock, warnings.catch_warnings(action="ignore"):  # Dask warns of its size
            if corpus.digest not in self._corpora:
                pickled = pickle.dumps(corpus.to_in_memory())
                self._corpora[corpus.digest] = self._client.submit(pickle.loads, pickled, pure=False)
            return self._corpora[corpus.digest]

    def _wait_for_result(self, future: Any, checkpoints: Iterable[str], device: str) -> Any:
        last_seen = time.monotonic()
        while time.monotonic() - last_seen < _WORKER_TIMEOUT:
            with suppress(TimeoutError):
                # Poll the status alone. A timeout in `result` cancels a transfer that Dask shares between
                # futures, which fails the other pending requests too.
                future.exception(timeout=_STATUS_POLL_SECONDS)
                return future.result(timeout=_WORKER_TIMEOUT)
            self._checkpoints.download_changed(checkpoints)
            if time.monotonic() - last_seen > _WORKER_POLL_SECONDS and self.has_workers(device):
                last_seen = time.monotonic()
        future.cancel()
        raise TimeoutError(f"it has had no worker with the device {device} for {_WORKER_TIMEOUT} s")
