"""Notes on the factors that make the rows of a table less comparable than they appear."""

import math
from collections.abc import Iterator

from charbench.analysis.differing_settings import describe_differing_settings
from charbench.analysis.verdict_text.tables import describe_engine_conflicts
from charbench.experiment.settings.definitions import Experiment
from charbench.schema.budget import Budget, BudgetUnit
from charbench.schema.table import LOSS_METRIC, LimitingFactor, RatesSource, Row, Table
from charbench.schema.variant import format_variant
from charbench.text import format_list

_MAX_LISTED_RATES = 8
_LR_SOURCE_DESCRIPTIONS = {
    RatesSource.SEARCH: "from a short search on a slice of train, by one rule for every row",
    RatesSource.USER: "that you gave",
    RatesSource.RECIPE: "of the lecture's recipe",
    RatesSource.PLUGIN: "that the models' own plugins state",
    RatesSource.OPTIMIZER: "that are the optimizer's default",
}


def collect_caveats(table: Table, experiment: Experiment) -> Iterator[str]:
    rows = table.finished_rows
    if experiment.full_trials:
        yield from _collect_tuning_caveats(rows, experiment.full_trials)
    else:
        yield from _collect_lr_caveats(rows)
    # The notes above already state the tuned values, or else the learning rates.
    yield from describe_differing_settings(
        rows, is_stated=lambda row, name: name in (row.tuned if experiment.full_trials else ("lr",))
    )
    if selected := [row.label for row in rows if row.kept_tokens]:
        yield (
            f"The weights with the best val loss were kept for {format_list(selected)}. That makes val "
            "losses look a little better than they are, so the verdicts use test."
        )
    yield from _collect_failed_trial_caveats(rows)
    if experiment.sizes:
        yield from _collect_size_caveats(rows)
    yield from describe_upper_bounds(rows)
    yield from describe_comparison_limits(table)


def describe_upper_bounds(rows: list[Row]) -> Iterator[str]:
    if bounded := [row.label for row in rows if row.upper_bound]:
        yield (
            "≤ marks an upper bound. The tokenizer can spell a text in several ways and only one is scored, "
            f"so the true loss may be lower, and a verdict against the row may not hold: "
            f"{format_list(bounded)}."
        )


def describe_comparison_limits(table: Table) -> Iterator[str]:
    """Yield notes on noisy seeds, and on what else than the models affects the speeds or the tokens seen."""
    rows, comparisons = table.finished_rows, table.comparisons
    if any(pair.figure == LOSS_METRIC and pair.needs_more is LimitingFactor.SEEDS for pair in comparisons):
        yield _format_seed_caveat(table.seed_counts)
    yield from describe_engine_conflicts(rows, comparisons)
    yield from _collect_speed_caveats(rows)
    yield from _collect_step_caveats(rows)


def _collect_step_caveats(rows: list[Row]) -> Iterator[str]:
    in_steps = any(row.budget and Budget.parse(row.budget).unit is BudgetUnit.STEPS for row in rows)
    if in_steps and len({row.recipe.batch_size for row in rows if row.recipe}) > 1:
        yield "The budget is in steps and batch sizes differ, so rows saw different numbers of tokens."


def _collect_tuning_caveats(rows: list[Row], trial_count: int) -> Iterator[str]:
    if tuned := [format_variant(row.label, row.tuned) for row in rows if row.tuned]:
        yield (
            f"Tuned on val, with up to {trial_count} trials for each row. That makes val losses look a "
            f"little better than they are, so the verdicts use test. The chosen settings: {'; '.join(tuned)}."
        )
    if untuned := [row.label for row in rows if not row.tuned]:
        yield f"Nothing to tune: {format_list(untuned)}."


def _collect_lr_caveats(rows: list[Row]) -> Iterator[str]:
    """Yield notes on where the learning rates came from."""
    for source, description in _LR_SOURCE_DESCRIPTIONS.items():
        rates = [f"{row.label} {row.recipe.lr:g}" for row in rows if row.recipe and row.rates_from is source]
        if rates:
            advice = " --columns lr shows each row's." if len(rates) > _MAX_LISTED_RATES else ""
            yield f"Learning rates {description}: {format_list(rates, max_items=_MAX_LISTED_RATES)}.{advice}"
    sources = {row.rates_from for row in rows}
    if RatesSource.PLUGIN in sources and len([row for row in rows if row.recipe]) > 1:
        yield "With --tune 0, the ranking also depends on how well those rates suit this data and budget."
    if at_boundary := [
        row.label for row in rows if row.rates_from is RatesSource.SEARCH and _is_best_lr_at_boundary(row)
    ]:
        yield f"The best rate may lie beyond those that were tried: {format_list(at_boundary)}."


def _is_best_lr_at_boundary(row: Row) -> bool:
    rates = [float(trial.settings["lr"] or 0) for trial in row.trials]
    losses = [math.inf if trial.loss is None else trial.loss for trial in row.trials]
    return rates[losses.index(min(losses))] in (min(rates), max(rates))


def _collect_failed_trial_caveats(rows: list[Row]) -> Iterator[str]:
    for row in rows:
        if errors := [trial.error for trial in row.trials if trial.error]:
            failed = f"{len(errors)} of its {len(row.trials)} trials failed"
            yield f"{row.label}: {failed}, the first with: {errors[0]}"


def _format_seed_caveat(seed_counts: list[int]) -> str:
    if len(seed_counts) > 1:
        return f"Some pairs are still noisy at {seed_counts[-1]} seeds, where --seeds auto stops."
    return "More seeds would help to settle some pairs. --seeds auto adds them where they are needed."


def _collect_size_caveats(rows: list[Row]) -> Iterator[str]:
    if unresized := [row.label for row in rows if not row.size]:
        yield f"Not resized, because the model has no width option: {format_list(unresized)}."
    if mismatched := [row.label for row in rows if row.size and abs((row.params or 0) / row.size - 1) > 0.1]:
        yield f"No width comes within 10% of the parameters that were asked for: {format_list(mismatched)}."


def _collect_speed_caveats(rows: list[Row]) -> Iterator[str]:
    if len({run.engine for row in rows for run in row.runs if run.engine}) > 1:
        yield "Some rows were compiled and some ran eagerly, so their speeds compare the engines too."
    for setting in ("threads", "precision"):
        if len({getattr(row, setting) for row in rows if row.recipe}) > 1:
            yield f"The rows' speeds also compare their {setting}."
    devices = {row.device for row in rows}
    machines = {(row.device, run.hardware) for row in rows for run in row.runs}
    if len(machines) > len(devices):
        yield (
            "Runs were made on different hardware. A row whose seeds mix it shows no time or speed; "
            "the JSON has each run's own, with its hardware."
        )
