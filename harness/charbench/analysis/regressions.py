"""The changes between two tables, and whether they exceed the noise."""

import math
from collections.abc import Iterator
from dataclasses import fields
from statistics import fmean

from charbench.analysis import speed_changes
from charbench.analysis.forms import get_presenter
from charbench.analysis.statistics import estimate_mean
from charbench.analysis.verdict_text.changes import describe_regression_rule, format_change_verdict
from charbench.errors import InputError
from charbench.schema.budget import Budget, BudgetUnit
from charbench.schema.changes import Change, ChangeTable, Outcome, Thresholds, find_worst_outcome
from charbench.schema.data_summary import DataSummary
from charbench.schema.recipe import Recipe
from charbench.schema.spec import Status
from charbench.schema.table import Row, Run, Table
from charbench.schema.variant import parse_variant
from charbench.text import format_list

MIN_SEEDS_FOR_INTERVAL = 3
"""With fewer seeds, an interval is too wide to exclude anything, so the threshold alone decides."""

_SETUP_LABELS = {
    "engine": "engine",
    "threads": "number of threads",
    "precision": "precision",
    "tokenizer": "tokenizer",
}
_ENVIRONMENT_LABELS = {"hardware": "hardware", "torch": "version of torch", "python": "version of Python"}

RowPair = tuple[Row, Row]


def compare_tables(base: Table, new: Table, thresholds: Thresholds) -> ChangeTable:
    require_same_data(base, new)
    _require_same_budgets(base, new)
    matches = match_rows(base, new)
    if not any(before and after for before, after in matches):
        raise InputError("cannot compare: the tables have no variant and device in common")
    changes: list[Change] = []
    pairs, unclear_notes = [], []
    environment_differences = _diff_environments(base, new).keys()
    for before, after in matches:
        if not (before and after and before.status is after.status is Status.OK):
            changes.append(build_status_change(before, after))
            continue
        pairs.append((before, after))
        drift = speed_changes.estimate_drift(before, after, environment_differences)
        row_changes = [speed_changes.compute_stored_change(before, after, drift, thresholds.slowdown)]
        row_changes += compute_metric_changes(before, after, thresholds, is_clock_steady=not drift.cause)
        changes += row_changes
        unclear_notes += [
            f"{change.subject}: {drift.cause or 'the runs are too short, too few or too uneven'}."
            for change in row_changes
            if change.status is Outcome.UNCLEAR and change.figure == "speed"
        ]

    notes = [*collect_failure_notes(new), *unclear_notes, *collect_difference_notes(base, new, pairs)]
    if identical := [
        before.label for before, after in pairs if speed_changes.has_identical_runs(before, after)
    ]:
        notes.append(
            f"Both sides are the same stored run, not measured again (use --force): {format_list(identical)}."
        )
    notes.append("Speed is the number of tokens trained in the time of a fixed reference workload.")
    return build_change_table(changes, notes, thresholds, "use `bench regress`")


def build_change_table(
    changes: list[Change], notes: list[str], thresholds: Thresholds, advice: str
) -> ChangeTable:
    """Return `changes` with their verdict. `advice` says how to resolve unclear changes."""
    verdict, rule = format_change_verdict(changes, advice), describe_regression_rule(thresholds)
    return ChangeTable(changes, verdict, [*notes, rule], find_worst_outcome(changes))


def match_rows(base: Table, new: Table) -> list[tuple[Row | None, Row | None]]:
    """Pair the rows of `base` and `new`, ignoring the order of options. None marks an absent row."""
    by_size = len(base.sizes) > 1 or len(new.sizes) > 1
    by_budget = len(base.budgets) > 1 or len(new.budgets) > 1

    def get_match_key(row: Row) -> tuple[object, ...]:
        options = frozenset(parse_variant(row.variant)[1])
        return (
            row.model,
            options,
            row.device,
            row.train_fraction,
            by_budget and row.budget,
            by_size and row.size,
        )

    base_rows, new_rows = ({get_match_key(row): row for row in table.rows} for table in (base, new))
    return [(base_rows.get(key), new_rows.get(key)) for key in base_rows | new_rows]


def build_status_change(before: Row | None, after: Row | None) -> Change:
    """Return the change for a row that is absent or has failed on either side."""
    row = before or after
    assert row
    base_value, new_value = (str(side.status) if side else "absent" for side in (before, after))
    outcome = Outcome.REGRESSION if base_value == Status.OK else Outcome.OK
    return Change(row.label, "status", base_value, new_value, status=outcome)


def collect_failure_notes(table: Table) -> list[str]:
    return [f"{row.label} {row.status}: {row.error}" for row in table.rows if row.error]


def collect_difference_notes(base: Table, new: Table, pairs: list[RowPair]) -> Iterator[str]:
    """Yield a note for each difference between the sides, other than the models' code."""
    for name, sides in _diff_environments(base, new).items():
        yield f"The {_ENVIRONMENT_LABELS[name]} differs ({sides})."
    labels: dict[str, list[str]] = {}
    for before, after in pairs:
        for difference in _diff_setups(before, after):
            labels.setdefault(difference, []).append(before.label)
    for difference, rows in labels.items():
        yield f"{difference}: {format_list(rows)}."


def _diff_environments(base: Table, new: Table) -> dict[str, str]:
    differences = {}
    for name in _ENVIRONMENT_LABELS:
        base_value, new_value = (
            sorted({getattr(environment, name) for environment in table.environments})
            for table in (base, new)
        )
        if base_value and new_value and base_value != new_value:
            differences[name] = f"{format_list(base_value)} against {format_list(new_value)}"
    return differences


def _diff_setups(before: Row, after: Row) -> Iterator[str]:
    for name, label in _SETUP_LABELS.items():
        if (base_value := getattr(before, name)) != (new_value := getattr(after, name)):
            yield f"The {label} differs ({base_value} against {new_value})"
    if before.recipe and after.recipe:
        settings = [
            f"{setting.name} {base_value} against {new_value}"
            for setting in fields(Recipe)
            if (base_value := getattr(before.recipe, setting.name))
            != (new_value := getattr(after.recipe, setting.name))
        ]
        if settings:
            yield f"The recipe differs ({', '.join(settings)})"
    if before.seeds != after.seeds:
        seed_count = len(_pair_runs_by_seed(before, after))
        yield f"Losses are compared on the {seed_count} seeds that both sides have"


def _describe_data(data: DataSummary) -> str:
    size = get_presenter(data.form).format_size(data)
    return f"{size} of {data.sources[0].partition(': ')[0]}, split {data.split}"


def require_same_data(base: Table, new: Table) -> None:
    if base.data.digest != new.data.digest:
        sides = " against ".join(_describe_data(side.data) for side in (base, new))
        raise InputError(f"cannot compare: the data or its split differs ({sides})")
    if (base.data.block, base.data.stride) != (new.data.block, new.data.stride):
        sides = " against ".join(f"{side.data.block} and {side.data.stride}" for side in (base, new))
        raise InputError(f"cannot compare: the block and the stride differ ({sides})")


def _require_same_budgets(base: Table, new: Table) -> None:
    if set(base.budgets) != set(new.budgets):
        raise InputError(
            f"cannot compare: the budget differs ({','.join(base.budgets)} against {','.join(new.budgets)})"
        )
    in_flops = any(Budget.parse(budget).unit is BudgetUnit.FLOPS for budget in base.budgets)
    if in_flops and base.flops_definition != new.flops_definition:
        raise InputError(
            "cannot compare: the budget is in FLOPs, which the two tables count differently "
            "(release 0.1.0 charged a lookup as a one-hot product); make the older table again"
        )


def compute_metric_changes(
    base: Row, new: Row, thresholds: Thresholds, is_clock_steady: bool
) -> list[Change]:
    """Return the changes in val loss, parameter count and peak memory."""
    changes = [_compute_loss_change(base, new, thresholds.loss, is_clock_steady)]
    if base.params is not None and new.params is not None:
        fraction = new.params / max(1, base.params) - 1 if new.params != base.params else 0.0
        is_larger = thresholds.params is not None and fraction > thresholds.params
        outcome = Outcome.REGRESSION if is_larger else Outcome.OK
        changes.append(Change(base.label, "params", base.params, new.params, fraction, status=outcome))
    if base.peak_memory and new.peak_memory:
        changes.append(_compute_memory_change(base, new, thresholds.memory))
    elif thresholds.memory is not None:
        raise InputError(
            f"--max-memory-increase cannot be checked, as {base.label} has no peak memory on one side; "
            "it is measured only on Linux and on CUDA"
        )
    return changes


def _pair_runs_by_seed(base: Row, new: Row) -> list[tuple[Run, Run]]:
    """Pair the runs that have the same seed. The result is not empty, as every row has seed 0."""
    by_seed = {run.seed: run for run in new.runs}
    return [(run, by_seed[run.seed]) for run in base.runs if run.seed in by_seed]


def _compute_loss_change(base: Row, new: Row, threshold: float, is_clock_steady: bool) -> Change:
    losses = [(before.val_loss or 0, after.val_loss or 0) for before, after in _pair_runs_by_seed(base, new)]
    base_value, new_value = map(fmean, zip(*losses, strict=True))
    low, high = _compute_interval([after - before for before, after in losses])
    outcome = _classify_increase(new_value - base_value, low, threshold)
    # Unchanged code reproduces its loss exactly, unless the budget is in seconds.
    is_timed = base.budget is not None and Budget.parse(base.budget).unit is BudgetUnit.SECONDS
    if outcome is Outcome.REGRESSION and is_timed and (low is None or not is_clock_steady):
        outcome = Outcome.UNCLEAR
    return Change(
        base.label, "val_loss", base_value, new_value, new_value - base_value, low, high, status=outcome
    )


def _compute_memory_change(base: Row, new: Row, threshold: float | None) -> Change:
    peaks = [
        (before.peak_memory or 1, after.peak_memory or 1) for before, after in _pair_runs_by_seed(base, new)
    ]
    base_value, new_value = (round(fmean(side)) for side in zip(*peaks, strict=True))
    low, high = _compute_interval([(after - before) / base_value for before, after in peaks])
    outcome = _classify_increase(
        new_value / base_value - 1, low, math.inf if threshold is None else threshold
    )
    return Change(
        base.label,
        "peak_memory",
        base_value,
        new_value,
        new_value / base_value - 1,
        low,
        high,
        status=outcome,
    )


def _compute_interval(differences: list[float]) -> tuple[float | None, float | None]:
    if len(differences) < MIN_SEEDS_FOR_INTERVAL:
        return None, None
    estimate = estimate_mean(differences)
    return estimate.low, estimate.high


def _classify_increase(increase: float, low: float | None, threshold: float) -> Outcome:
    if increase <= threshold:
        return Outcome.OK
    return Outcome.REGRESSION if low is None or low > 0 else Outcome.UNCLEAR
