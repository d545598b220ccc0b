"""Progress output on stderr: bars on a terminal, and plain lines otherwise."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import TYPE_CHECKING

from charbench.schema.spec import Progress, ProgressCallback
from charbench.text import escape_controls

if TYPE_CHECKING:
    import rich.progress

_LINE_SECONDS = 30


@dataclass
class _SharedBars:
    """The bars of all studies of one command. They are shown while any study has a batch."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    progress: rich.progress.Progress | None = None
    batch_count: int = 0


@dataclass
class ProgressDisplay:
    """The output of one study. `prefix` starts each line, to tell the studies of one command apart."""

    quiet: bool = False
    prefix: str = ""
    _bars: _SharedBars = field(default_factory=_SharedBars)
    _batch: rich.progress.TaskID | None = None

    def print_note(self, text: str) -> None:
        if not self.quiet:
            with self._bars.lock:  # rich puts the line above the bars
                print(escape_controls(self.prefix + text), file=sys.stderr, flush=True)

    @contextmanager
    def track_batch(self, title: str, count: int) -> Iterator[None]:
        """Show one bar for `count` runs while the context is active, if stderr is a terminal."""
        if not count or self.quiet or not sys.stderr.isatty():
            yield
            return
        bars = self._bars
        with bars.lock:
            progress = bars.progress = bars.progress or _make_bars()
            bars.batch_count += 1
            progress.start()
            batch = self._batch = progress.add_task(
                escape_controls(self.prefix + title), total=count, detail=f"0 of {count}"
            )
        try:
            yield
        finally:
            with bars.lock:
                self._batch, bars.batch_count = None, bars.batch_count - 1
                progress.remove_task(batch)
                if not bars.batch_count:
                    bars.progress = None
                    progress.stop()

    @contextmanager
    def track_run(self, label: str, *, show_bar: bool) -> Iterator[ProgressCallback]:
        """Yield the callback that updates one run's bar. On exit, advance the batch's bar."""
        bars, batch = self._bars.progress, self._batch
        if bars is None or batch is None:
            yield self._make_line_printer(label)
            return
        task = bars.add_task(
            escape_controls(self.prefix + label), total=None, detail="preparing", visible=show_bar
        )
        yield lambda progress: bars.update(
            task, total=1, completed=progress.fraction, detail=f"loss {progress.train_loss:.3f}"
        )
        with self._bars.lock:
            bars.remove_task(task)
            for batch_task in (other for other in bars.tasks if other.id == batch):
                bars.update(batch, advance=1, detail=f"{batch_task.completed + 1:.0f} of {batch_task.total}")

    def _make_line_printer(self, label: str) -> ProgressCallback:
        """Return a callback that prints a line now and then, for a log file."""
        last_time = monotonic()

        def print_progress(progress: Progress) -> None:
            nonlocal last_time
            if monotonic() >= last_time + _LINE_SECONDS:
                last_time = monotonic()
                self.print_note(
                    f"{label}: {progress.fraction:.0%} after {progress.seconds:,.0f} s of training, "
                    f"loss {progress.train_loss:.3f}"
                )

        return print_progress

    def log_completion(self, text: str) -> None:
        """Print `text`, unless progress bars are shown."""
        if self._batch is None:
            self.print_note(text)


def _make_bars() -> rich.progress.Progress:
    from rich import console, progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[detail]}"),
        progress.TimeRemainingColumn(compact=True),
        console=console.Console(stderr=True),
        refresh_per_second=3,  # drawing takes time from the runs
        speed_estimate_period=3600,
        transient=True,
        redirect_stdout=False,
    )
