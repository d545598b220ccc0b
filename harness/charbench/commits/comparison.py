"""Comparing a side with the base: both train every row at the same rates, then are timed interleaved."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any

from charbench.analysis import regressions, speed_changes
from charbench.commits.side import Side, SideError
from charbench.commits.timing_rounds import TimingError, run_timing_round
from charbench.errors import InputError
from charbench.executors.interface import run_in_background
from charbench.schema.changes import Change, ChangeTable, Outcome, Thresholds
from charbench.schema.spec import Status
from charbench.schema.table import Row, Table
from charbench.text import format_list

_EXTRA_SEED_COUNTS = (regressions.MIN_SEEDS_FOR_INTERVAL, 6)  # tried in order, for a row that needs more
# A row needs no more seeds if its first seed's loss changed by less than this fraction of the threshold.
_MIN_LOSS_CHANGE_FRACTION = 0.25

Settings = Mapping[str, Any]


class BaseError(InputError):
    """The base side fails, so no side can be compared with it."""


@dataclass
class SideComparator:
    """Compares sides with `base`, whose tables are cached so that it trains only once."""

    base: Side
    settings: Settings  # as for `charbench.run`
    thresholds: Thresholds
    time_limit: float  # seconds, for the timing of one row
    log_progress: Callable[[str], None]
    data_paths: list[str]  # absolute
    _base_tables: dict[str, Table] = field(default_factory=dict, init=False)

    def compare_side(self, new: Side) -> ChangeTable:
        """Return the changes from the base to `new`. Raise `SideError` if `new` produces no table."""
        self.log_progress(f"Training {new.version.name} and {self.base.version.name}.")
        initial_settings = {"seeds": 1, **self.settings}
        # The new side needs no search, as it gets the base's rates.
        base_table, new_table = self._run_both_sides(new, initial_settings, {**initial_settings, "tune": 0})
        if not any(row.status is Status.OK for row in base_table.rows):
            raise self._make_base_error("; ".join(regressions.collect_failure_notes(base_table)))
        regressions.require_same_data(base_table, new_table)

        changes: list[Change] = []
        pairs, notes = [], []
        for base_row, new_row in regressions.match_rows(base_table, new_table):
            if base_row and new_row and base_row.status is Status.OK:
                base_row, new_row = self._train_matched_rows(new, base_row, new_row)
            if base_row and new_row and base_row.status is new_row.status is Status.OK:
                pairs.append((base_row, new_row))
                changes += [
                    self._measure_speed_change(new, base_row, new_row),
                    *self._compare_metrics(base_row, new_row),
                ]
                continue
            changes.append(regressions.build_status_change(base_row, new_row))
            for side, row in ((self.base, base_row), (new, new_row)):
                if row and row.error:
                    notes.append(f"{row.label} {row.status} in {side.version.name}: {row.error}")

        notes += regressions.collect_difference_notes(base_table, new_table, pairs)
        for side in (self.base, new):
            if names := [str(file) for file in side.untracked_files]:
                notes.append(
                    f"{side.version.name} failed without the working tree's untracked files, so it was run "
                    f"again with them: {format_list(names, max_items=3)}."
                )
        notes.append("Speed is characters trained a second, while the sides take turns on the same core.")
        return regressions.build_change_table(
            changes, notes, self.thresholds, "raise --time-limit or --seeds"
        )

    def _run_both_sides(
        self, new: Side, base_settings: Settings, new_settings: Settings
    ) -> tuple[Table, Table]:
        """Run both sides concurrently. An error of the base takes precedence over one of `new`."""
        new_table_future = run_in_background(partial(new.run, new_settings))
        key = repr(base_settings)
        if key not in self._base_tables:
            try:
                self._base_tables[key] = self.base.run(base_settings)
            except SideError as error:
                raise self._make_base_error(str(error)) from None
        return self._base_tables[key], new_table_future.result()

    def _make_base_error(self, reason: str) -> BaseError:
        return BaseError(f"the base, {self.base.version.name}, does not run: {reason}")

    def _train_matched_rows(self, new: Side, base_row: Row, new_row: Row) -> tuple[Row, Row]:
        """Return both rows as trained with the base's rates and budget, with more seeds if needed."""
        row_settings = {**self.settings, **_get_row_settings(base_row, new_row)}
        has_other_settings = _get_row_settings(new_row, base_row) != _get_row_settings(base_row, new_row)
        if new_row.status is not Status.OK or has_other_settings:
            new_row = _extract_single_row(new.run({"seeds": 1, **row_settings}), new_row)
        for seeds in () if "seeds" in self.settings else _EXTRA_SEED_COUNTS:
            if not (base_row.status is new_row.status is Status.OK and self._needs_seeds(base_row, new_row)):
                break
            self.log_progress(f"{base_row.label}: training {seeds} seeds.")
            base_table, new_table = self._run_both_sides(
                new, {**row_settings, "seeds": seeds}, {**row_settings, "seeds": seeds}
            )
            base_row = _extract_single_row(base_table, base_row)
            new_row = _extract_single_row(new_table, new_row)
        return base_row, new_row

    def _needs_seeds(self, base_row: Row, new_row: Row) -> bool:
        loss, *other_changes = self._compare_metrics(base_row, new_row)
        memory_changes = [change for change in other_changes if change.figure == "peak_memory"]
        if base_row.seeds > 1:
            return any(change.status is Outcome.UNCLEAR for change in (loss, *memory_changes))
        has_loss_changed = abs(loss.change or 0) > _MIN_LOSS_CHANGE_FRACTION * self.thresholds.loss
        is_random = base_row.kind.is_trained
        return (has_loss_changed and is_random) or any(change.regression for change in memory_changes)

    def _compare_metrics(self, base_row: Row, new_row: Row) -> list[Change]:
        return regressions.compute_metric_changes(base_row, new_row, self.thresholds, is_clock_steady=True)

    def _measure_speed_change(self, new: Side, base_row: Row, new_row: Row) -> Change:
        self.log_progress(f"{base_row.label}: timing.")
        runs = [(self.base, base_row.runs[0].id), (new, new_row.runs[0].id)]
        deadline, threshold = monotonic() + self.time_limit, self.thresholds.slowdown
        rounds: list[speed_changes.TimingRound] = []
        while True:
            try:
                rounds.append(run_timing_round(runs, max(base_row.threads, new_row.threads), len(rounds)))
            except TimingError as error:
                raise self._make_base_error(str(error)) if error.side is self.base else error from None
            if len(rounds) >= speed_changes.MIN_ROUNDS:
                speed_change = speed_changes.compute_interleaved_change(base_row.label, rounds, threshold)
                if speed_changes.is_conclusive(speed_change, threshold) or monotonic() > deadline:
                    return speed_change


def _get_row_settings(row: Row, other_row: Row) -> dict[str, Any]:
    """Return the settings that run only `row`, without its rates if `other_row` has another optimizer."""
    settings: dict[str, Any] = {"models": [row.variant], "all": False, "device": row.device, "tune": 0}
    settings |= {"budget": row.budget, "match_params": row.size}
    if row.recipe and (other_row.recipe or row.recipe).optimizer == row.recipe.optimizer:
        settings |= {"lr": row.recipe.lr, "weight_decay": row.recipe.weight_decay}
    return settings


def _extract_single_row(table: Table, original_row: Row) -> Row:
    """Return the only row of `table`, with the label of `original_row`."""
    return replace(table.rows[0], label=original_row.label)
