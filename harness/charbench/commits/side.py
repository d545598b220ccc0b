"""One side of a comparison: a process with its own Python, plugins and charbench. `api/side.py` runs in it.

The two may be different versions of charbench, so all that passes between them is JSON.
"""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from charbench.commits.git import Commit, Repository
from charbench.commits.isolation import Isolation, isolate_side
from charbench.schema.changes import WORKING_TREE
from charbench.schema.spec import Status
from charbench.schema.table import Table
from charbench.storage.migrations import parse_document
from charbench.text import abbreviate_commit


class SideError(Exception):
    """A side failed to execute a request."""


@dataclass(frozen=True)
class Version:
    """The interpreter and the source code that a side runs."""

    python: str
    repository: Repository | None = None  # None: the plugins as they are installed for that Python
    commit: Commit | None = None  # None: the working tree

    @property
    def id(self) -> str:
        if self.repository is None:
            return self.python
        return self.commit.id if self.commit else WORKING_TREE

    @property
    def name(self) -> str:
        return f"the {WORKING_TREE}" if self.id == WORKING_TREE else abbreviate_commit(self.id)


@dataclass
class Side:
    version: Version
    isolation: Isolation | None  # None without a repository
    directory: Path
    process: subprocess.Popen[bytes] = field(init=False)
    untracked_files: list[Path] = field(default_factory=list)  # of the working tree, if it needed them

    def start(self) -> None:
        with (self.directory / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [self.version.python, "-P", "-m", "charbench.api.side"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.isolation.working_directory if self.isolation else None,
                env={
                    **os.environ,
                    **(self.isolation.environment if self.isolation else {}),
                    "PYTHONDONTWRITEBYTECODE": "1",  # keeps __pycache__ out of the working tree
                    "OPENBLAS_NUM_THREADS": "1",
                },
            )

    def run(self, settings: Mapping[str, Any]) -> Table:
        """Run `charbench.run` with `settings` on this side, and return its table.

        An untracked file may be part of the change, so a commit gets those only if it fails without them.
        """
        plugins = [self._resolve_plugin_path(file) for file in settings.get("plugin", ())]
        request = {**settings, "plugin": plugins, "out": str(self.directory / "results")}
        try:
            table = parse_document(Table, self._send_request({"run": request}), self.directory)
            if all(row.status is not Status.FAILED for row in table.rows) or not self._link_untracked_files():
                return table
        except SideError:
            if not self._link_untracked_files():
                raise
        return parse_document(Table, self._send_request({"run": {**request, "force": True}}), self.directory)

    def run_timing(self, run_id: str, address: str, key: bytes, cores: list[int]) -> None:
        """Rebuild the run `run_id` in a new process, and serve timing requests from `address` until EOF."""
        self._send_request({"pace": {"run": run_id, "address": address, "key": key.hex(), "cores": cores}})

    def stop(self) -> None:
        self.process.kill()  # its server and workers end with it
        self.process.wait()
        for pipe in (self.process.stdin, self.process.stdout):
            assert pipe
            with suppress(OSError):
                pipe.close()

    def require_own_files(self) -> None:
        """Raise `IsolationError` if any of its processes has opened another side's version of a file."""
        if self.isolation:
            self.isolation.require_no_violation(self.version.name)

    def _link_untracked_files(self) -> bool:
        """Return True if the commit has been given files that it did not have yet."""
        checkout = self.isolation.checkout if self.isolation else None
        linked = checkout.link_untracked_files() if checkout else []
        self.untracked_files += linked
        return bool(linked)

    def _resolve_plugin_path(self, file: str) -> str:
        isolation, path = self.isolation, Path(file).resolve()
        if not (isolation and isolation.checkout):
            return file
        if not path.is_relative_to(isolation.repository.root):
            return str(path)
        name = path.relative_to(isolation.repository.root)
        if name not in isolation.tree.files:
            raise SideError(f"it has no file {name}")
        return str(isolation.tree.root / name)

    def _send_request(self, request: Mapping[str, Any]) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        with suppress(OSError):  # the process has died, which the read below detects
            self.process.stdin.write(msgspec.json.encode(request) + b"\n")
            self.process.stdin.flush()
        line = self.process.stdout.readline()
        self.require_own_files()
        if not line:
            log = (self.directory / "log").read_text(encoding="utf-8", errors="replace").strip()
            last_line = log.rpartition("\n")[2]
            raise SideError(f"charbench does not run there with {self.version.python}: {last_line}")
        reply = msgspec.json.decode(line)
        if self.isolation:
            self.isolation.require_started(self.version.name)
        if "error" in reply:
            checkout = self.isolation.checkout if self.isolation else None
            prefix = f"{checkout.root}{os.sep}" if checkout else ""
            raise SideError(reply["error"].replace(prefix, ""))
        return reply["answer"]


@contextmanager
def start_side(version: Version, data_paths: Iterable[str]) -> Iterator[Side]:
    """Yield a running side, and stop it on exit. All sides share `data_paths`, even if git tracks them."""
    with TemporaryDirectory(prefix="charbench-", ignore_cleanup_errors=True) as temporary:
        directory, isolation = Path(temporary).resolve(), None
        if version.repository:
            isolation = isolate_side(
                version.python, version.repository, version.commit, data_paths, directory
            )
        side = Side(version, isolation, directory)
        side.start()
        try:
            yield side
        finally:
            side.stop()
