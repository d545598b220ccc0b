"""Passing checkpoints between the results directory and Dask workers, through the scheduler's metadata.

Dask repeats a lost task with its first arguments, so only the scheduler can give it a later checkpoint.
"""

import asyncio
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from charbench.errors import InputError
from charbench.executors.requests import ResumableRequest, RunRequest
from charbench.storage.files import write_atomic


class CheckpointRelay:
    """The client's side. Its checkpoints are identified by the names from `name_checkpoints`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._paths: dict[str, Path] = {}
        self._changed_names: set[str] = set()

    def upload(self, paths: Mapping[str, Path]) -> None:
        self._paths |= paths
        for name, path in paths.items():
            if path.exists():
                self._client.set_metadata(get_metadata_keys(self._client.id, name), path.read_bytes())

    def mark_changed(self, names: Iterable[str]) -> None:
        """Note that a worker has uploaded `names`. The client's event loop calls this, and must not block."""
        self._changed_names.update(names)

    def download_changed(self, names: Iterable[str]) -> None:
        for name in self._changed_names.intersection(names):
            self._changed_names.discard(name)
            self._store(name, self._client.get_metadata(get_metadata_keys(self._client.id, name), None))

    def release(self, names: Collection[str]) -> None:
        """Download the last version of a finished request's checkpoints, and free the scheduler's memory."""
        self.mark_changed(names)
        self.download_changed(names)
        for name in names:
            self._client.set_metadata(get_metadata_keys(self._client.id, name), None)
            del self._paths[name]

    def close(self, contents_by_worker: Iterable[Mapping[str, bytes]]) -> None:
        """Store the checkpoints that the workers saved when they were stopped."""
        for contents in contents_by_worker:
            for name, content in contents.items():
                self._store(name, content)
        self._client.set_metadata(get_metadata_keys(self._client.id), {})

    def _store(self, name: str, content: bytes | None) -> None:
        if content and (path := self._paths.get(name)):
            with suppress(InputError):  # the disk is full; the previous checkpoint is intact
                write_atomic(path, content)


def name_checkpoints(request: RunRequest[Any], key: str) -> dict[str, Path]:
    """Return the paths of the request's checkpoints, by names that are unique in the cluster."""
    paths = request.checkpoint.paths if isinstance(request, ResumableRequest) else []
    return {f"{key}-{index}": path for index, path in enumerate(paths)}


@dataclass
class CheckpointMirror:
    """Keeps a copy of a request's checkpoint on the scheduler, for the client and for any other worker."""

    worker: Any
    client_id: str
    path: Path
    _version: tuple[int, int] | None = None

    def download(self) -> None:
        keys = get_metadata_keys(self.client_id, self.path.name)
        if content := self._call(self.worker.scheduler.get_metadata, keys=keys, default=None):
            write_atomic(self.path, content)
            self._version = self._read_version()

    def upload(self) -> bool:
        """Upload the file if it has changed, and return whether it had."""
        with suppress(OSError):  # there is no file, or the scheduler is out of reach
            if (version := self._read_version()) != self._version:
                keys = get_metadata_keys(self.client_id, self.path.name)
                self._call(self.worker.scheduler.set_metadata, keys=keys, value=self.path.read_bytes())
                self._version = version
                return True
        return False

    def _read_version(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns

    def _call(self, method: Any, **arguments: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(method(**arguments), self.worker.loop.asyncio_loop).result()


def get_metadata_keys(client_id: str, *name: str) -> list[str]:
    """Return the path in the scheduler's metadata of one checkpoint, or of all of a client's."""
    return ["charbench checkpoints", client_id, *name]
