"""Conversion of a study's records into its table."""

import math
from collections import defaultdict
from dataclasses import replace
from statistics import fmean

from charbench.analysis.baselines import mark_baseline
from charbench.analysis.caveats import collect_caveats
from charbench.analysis.forms import get_presenter
from charbench.analysis.run_aggregation import aggregate_runs
from charbench.analysis.table_verdicts import LossReader, add_verdicts, find_undecided_rows
from charbench.experiment.settings.config import format_repeat_command
from charbench.experiment.settings.definitions import Experiment
from charbench.experiment.study import FinishedRow, FinishedTrial, Study
from charbench.schema.budget import Budget
from charbench.schema.record import RunRecord
from charbench.schema.run_metrics import FLOPS_DEFINITION, RUN_METRICS
from charbench.schema.spec import Status
from charbench.schema.table import LOSS_METRIC, Row, Table, Trial
from charbench.text import format_list

_MIN_OVERFITTING_RISE = 0.03  # nats, as a mean over seeds


def summarize(study: Study) -> Table:
    table = add_verdicts(_build_unjudged_table(study), study.corpus, _make_loss_reader(study))
    notes = [*collect_caveats(table, study.experiment), *_label_run_notes(table, study)]
    return replace(table, notes=list(dict.fromkeys(notes)))


def find_rows_needing_seeds(study: Study) -> list[int]:
    """Return the indexes in `study.rows` of the rows whose verdicts more seeds would resolve."""
    return find_undecided_rows(_build_unjudged_table(study), study.corpus, _make_loss_reader(study))


def list_python_expressions(study: Study) -> dict[str, str]:
    """Return the code of each model that was defined in Python, by name."""
    sources = [finished.plan.variant.model.source for finished in study.rows]
    return {source.name: source.expression for source in sources if source.expression}


def _make_loss_reader(study: Study) -> LossReader:
    return lambda run, split: study.read_unit_losses(run.id, split)


def _build_unjudged_table(study: Study) -> Table:
    """Return the table with its rows in the study's order, and with no comparisons or notes."""
    experiment = study.experiment
    records = [record for finished in study.rows for record in finished.records]
    expressions = list_python_expressions(study)
    table = Table(
        name=experiment.name,
        data=study.data,
        budgets=study.budgets,
        budget_chosen=study.budget_chosen,
        sizes=experiment.sizes,
        variants=list(experiment.models),
        rows=[_build_row(finished, study) for finished in study.rows],
        comparisons=[],
        verdict="",
        notes=[],
        problems=study.problems,
        columns=list(experiment.columns) or _select_default_columns(study),
        columns_chosen=bool(experiment.columns),
        command=format_repeat_command(experiment, expressions),
        from_python=list(expressions),
        environments=list(dict.fromkeys(record.environment for record in records)),
        flops_definition=FLOPS_DEFINITION,
        seed_counts=list(experiment.seed_counts),
        judged_metrics=_select_compared_metrics(study),
    )
    if experiment.baseline:
        return mark_baseline(table, [row for row in table.rows if row.variant == experiment.baseline])
    return table


def _label_run_notes(table: Table, study: Study) -> list[str]:
    """Return the runs' notes, with each leading model name replaced by the labels of the affected rows."""
    notes_by_run = {record.id: record.notes for finished in study.rows for record in finished.records}
    labels_by_note: dict[str, dict[str, None]] = defaultdict(dict)
    for row in table.finished_rows:
        for run in row.runs:
            for note in notes_by_run[run.id]:
                labels_by_note[note.removeprefix(row.model)][row.label] = None
    return [format_list(list(labels)) + note for note, labels in labels_by_note.items()]


def _select_compared_metrics(study: Study) -> dict[str, bool]:
    """Map each metric that gets verdicts to whether higher is better.

    These are the metrics with a column. Every table shows `overlap`, so it is compared only if `--columns`
    names it. `bits_per_char` has the same verdicts as the loss.
    """
    compared = {}
    for entry in study.metric_entries:
        is_shown = entry.name in study.experiment.columns or (entry.show and entry.name != "overlap")
        if is_shown and entry.name not in ("bits_per_char", LOSS_METRIC):
            compared[entry.name] = entry.higher_is_better
    return compared


def _select_default_columns(study: Study) -> list[str]:
    tokens_differ = not all(Budget.parse(budget).has_fixed_tokens for budget in study.budgets)
    keeps_best = any(row.recipe and row.recipe.keep == "best" for row in study.rows)
    columns = [
        name
        for name, metric in RUN_METRICS.items()
        if metric.is_default
        or (name == "tokens_seen" and tokens_differ)
        or (name == "kept_tokens" and keeps_best)
    ]
    columns = get_presenter(study.data.form).select_metric_columns(columns, study.data)
    if study.experiment.seeds == "auto":
        columns.append("seeds")
    shown_metrics = [entry.name for entry in study.metric_entries if entry.show]
    return list(dict.fromkeys(["model", *columns, "engine", *shown_metrics]))


def _build_row(finished: FinishedRow, study: Study) -> Row:
    plan, variant = finished.plan, finished.plan.final_variant
    tuned = {**plan.searched_rates, **plan.searched_options} if study.experiment.full_trials else {}
    tokenizer = variant.get_run_setting("tokenizer", study.experiment)
    return Row(
        **aggregate_runs(finished.runs, study.metrics),
        upper_bound=tokenizer in study.ambiguous_tokenizers,
        model=variant.model.name,
        variant=plan.variant.label,
        display_name=study.display_names.get(plan.variant.label),
        label=variant.label,
        kind=variant.model.kind,
        options=variant.options | variant.settings | tuned,
        matched=dict(plan.matched),
        size=plan.size,
        train_fraction=finished.train_fraction,
        tuned=tuned,
        trials=[_build_trial(trial, study.experiment) for trial in finished.trials],
        recipe=finished.recipe,
        rates_from=finished.rates_from,
        budget=str(plan.budget) if plan.budget else None,
        device=plan.device,
        tokenizer=tokenizer,
        threads=variant.get_run_setting("threads", study.experiment),
        overfitted=_is_overfitted(finished.records),
    )


def _is_overfitted(records: list[RunRecord]) -> bool:
    """Return True if the final weights' val loss is clearly above its minimum, and above the train loss."""
    rises = [
        record.curve.val[-1][2] - min(loss for _, _, loss in record.curve.val)
        if record.curve
        and record.curve.val
        and not record.kept_tokens
        and (record.train_loss or 0) < (record.val_loss or 0)
        else 0.0
        for record in records
    ]
    return bool(rises) and fmean(rises) > _MIN_OVERFITTING_RISE


def _build_trial(trial: FinishedTrial, experiment: Experiment) -> Trial:
    record, failure = trial.record, trial.failure
    status = failure.status if failure else Status.OK if math.isfinite(trial.loss) else Status.DIVERGED
    return Trial(
        settings=trial.settings,
        loss=record.loss if record else None,
        split="val" if experiment.full_trials else "held-out train",
        share=record.share if record else None,
        status=status,
        error=failure.message if failure else None,
        cached=trial.cached,
    )
