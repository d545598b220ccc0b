"""Running a watcher plugin on the events that the command sends."""

from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Client

from charbench.contract import RunEvent
from charbench.plugins.catalog import Entry
from charbench.plugins.registry import load_plugin


def run_watcher(watcher: Entry, address: str, key: bytes) -> None:
    def receive_events() -> Iterator[RunEvent]:
        with suppress(EOFError):
            while True:
                yield connection.recv()

    with Client(address, authkey=key) as connection:
        load_plugin(watcher.source).watchers[watcher.name].watch(receive_events())
