"""Sending run events to the watcher plugins. Each has its own process, so it cannot affect a run."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Listener
from queue import SimpleQueue
from threading import Lock
from typing import Any

from charbench.contract import RunEvent
from charbench.executors.interface import Reply, run_in_background
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import RunWatcher
from charbench.experiment.plan import PlannedRun
from charbench.hashing import hash_value
from charbench.plugins.catalog import Entry
from charbench.schema.record import RunRecord
from charbench.schema.run_metrics import RUN_METRICS
from charbench.schema.spec import Failure, Progress, Status

_EventQueue = SimpleQueue[RunEvent | None]
"""Buffers events so that a slow watcher blocks no run. None marks the end."""


def make_training_event(run: PlannedRun, progress: Progress) -> RunEvent:
    losses = {"train_loss": progress.train_loss, "val_loss": progress.val_loss, **progress.diagnostics}
    return _make_event(run, status="training", tokens=progress.tokens, seconds=progress.seconds, **losses)


def make_final_event(run: PlannedRun, outcome: RunRecord | Failure) -> RunEvent:
    if isinstance(outcome, Failure):
        return _make_event(run, status=str(outcome.status), error=outcome.message)
    return _make_event(
        run,
        status=str(Status.OK),
        tokens=outcome.tokens_seen,
        seconds=outcome.train_seconds,
        train_loss=outcome.train_loss,
        val_loss=outcome.val_loss,
        figures={name: value for name in RUN_METRICS if (value := getattr(outcome, name)) is not None},
    )


def _make_event(run: PlannedRun, **event_fields: Any) -> RunEvent:
    spec = run.spec
    budget = str(spec.budget) if spec.budget else None
    return RunEvent(
        run=hash_value(spec)[:12],
        label=run.label,
        seed=spec.seed,
        budget=budget,
        device=spec.device,
        **event_fields,
    )


class WatcherPool:
    def __init__(self, entries: list[Entry], local: LocalExecutor) -> None:
        self._entries, self._local, self._start_lock = entries, local, Lock()
        self._started: dict[str, tuple[_EventQueue, Future[Reply[None] | Failure]]] = {}

    def notify(self, event: RunEvent) -> None:
        """Queue `event` for each watcher. The first event starts them, so cached runs start none."""
        with self._start_lock:
            for entry in self._entries:
                if entry.name not in self._started:
                    events = _EventQueue()
                    self._started[entry.name] = events, run_in_background(partial(self._serve, entry, events))
                self._started[entry.name][0].put(event)

    def finish(self, timeout: float, print_note: Callable[[str], None]) -> list[str]:
        """Wait up to `timeout` seconds for the watchers, print their output, and return their failures."""
        for events, _ in self._started.values():
            events.put(None)
        wait([completion for _, completion in self._started.values()], timeout)
        problems = []
        for name, (_, completion) in self._started.items():
            if not completion.done():
                problems.append(f"the watcher {name} was still busy {timeout:g} s after the last run")
            elif isinstance(reply := completion.result(), Failure):
                problems.append(f"the watcher {name} failed: {reply.message}")
            else:
                for line in reply.log.splitlines():
                    print_note(f"{name}: {line}")
        return problems

    def _serve(self, entry: Entry, events: _EventQueue) -> Reply[None] | Failure:
        key = secrets.token_bytes(32)
        with Listener(authkey=key) as listener:
            run_in_background(partial(_send_events, listener, events))
            return self._local.call(RunWatcher(entry, str(listener.address), key), timeout=None)


def _send_events(listener: Listener, events: _EventQueue) -> None:
    with suppress(OSError), listener.accept() as watcher:  # the watcher may disconnect at any time
        for event in iter(events.get, None):
            watcher.send(event)
