"""The process of one side of `bench regress`. It replies to each JSON line on stdin with one line.

Other versions of charbench start this module and send it requests, so its name must not change and its
messages must stay backward compatible.
"""

import os
import sys
from collections.abc import Callable
from contextlib import closing
from typing import Any

import msgspec

from charbench.api.running import parse_arguments
from charbench.api.studies import run_with_executor
from charbench.errors import InputError
from charbench.executors.interface import unwrap_reply
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import TimeInterleaved
from charbench.experiment.discovery import discover_plugins
from charbench.experiment.settings.definitions import Experiment
from charbench.plugins.catalog import Catalog
from charbench.plugins.sources import find_sources
from charbench.storage.store import Store


class _SideServer:
    def __init__(self) -> None:
        self._local: LocalExecutor | None = None
        self._experiment = Experiment()  # that of the last `run` request
        self._catalog: Catalog | None = None

    def run(self, **settings: Any) -> Any:
        self._experiment, sources = parse_arguments((), settings)
        self._local = self._local or LocalExecutor(self._experiment.jobs)
        results = run_with_executor(self._local, self._experiment, sources, quiet=True)
        return msgspec.Raw(msgspec.json.format(results.path.read_bytes(), indent=-1))

    def time_interleaved(self, run: str, address: str, key: str, cores: list[int]) -> None:
        assert self._local
        self._catalog = self._catalog or discover_plugins(self._local, find_sources(self._experiment.plugin))
        store = Store(self._experiment.out)
        spec = store.load_run(run).spec
        sources = {"model": self._catalog.models[spec.model].source}
        if spec.recipe:
            sources["optimizer"] = self._catalog.optimizers[spec.recipe.optimizer].source
        corpus = store.load_corpus(spec.data)
        request = TimeInterleaved(spec, corpus, sources, address, bytes.fromhex(key), cores)
        unwrap_reply(self._local.call(request, self._experiment.timeout), spec.model)

    def close(self) -> None:
        if self._local:
            self._local.close()


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # redirect stdout to stderr, so that only replies reach the pipe
    with closing(_SideServer()) as side, replies:
        handlers: dict[str, Callable[..., Any]] = {"run": side.run, "pace": side.time_interleaved}
        for line in sys.stdin.buffer:
            ((name, arguments),) = msgspec.json.decode(line).items()
            try:
                reply = {"answer": handlers[name](**arguments)}
            except InputError as error:
                reply = {"error": str(error)}
            replies.write(msgspec.json.encode(reply) + b"\n")
            replies.flush()


if __name__ == "__main__":
    main()
