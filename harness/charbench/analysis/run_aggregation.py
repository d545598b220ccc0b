"""The fields of a table's row that are computed from its finished runs."""

import math
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

from charbench.experiment.study import FinishedRun, MetricValues, collect_records
from charbench.schema.record import RunRecord
from charbench.schema.run_metrics import RUN_METRICS
from charbench.schema.spec import Status
from charbench.schema.table import Run

_MAX_SHOWN_SAMPLES = 8


def aggregate_runs(finished_runs: list[FinishedRun], metric_values: MetricValues) -> dict[str, Any]:
    """Return keyword arguments of `Row`. If any run has failed, the row has no metrics."""
    runs, records = list(map(_build_bare_run, finished_runs)), collect_records(finished_runs)
    if records:
        runs = [
            _add_run_metrics(run, record, metric_values) for run, record in zip(runs, records, strict=True)
        ]
    first_failed = next((run for run in runs if run.error), None)
    values = _collect_run_metrics(runs)
    means = {
        name: round(fmean(column)) if RUN_METRICS[name].is_integer else fmean(column)
        for name, column in values.items()
    }
    metrics = {name: _collect_metric_values(runs, name) for name in runs[0].metrics}
    samples = [sample for sample in records[0].samples if sample] if records else []
    return {
        **dict.fromkeys(RUN_METRICS),
        **means,
        "bits_per_char": _convert_to_bits(means.get("val_loss")),
        "metrics": {name: fmean(column) if column else None for name, column in metrics.items()},
        "precision": "+".join(sorted({run.precision for run in runs if run.precision})) or "float32",
        "engine": "+".join(sorted({run.engine for run in runs if run.engine})) or None,
        "status": first_failed.status if first_failed else Status.OK,
        "error": first_failed.error if first_failed else None,
        "seeds": len(runs),
        "cached": all(run.cached for run in runs),
        "spread": {
            name: float(stdev(column)) for name, column in (metrics | values).items() if len(column) > 1
        },
        "samples": samples[:_MAX_SHOWN_SAMPLES],
        "runs": runs,
    }


def _convert_to_bits(loss: float | None) -> float | None:
    return None if loss is None else loss / math.log(2)


def _build_bare_run(run: FinishedRun) -> Run:
    return Run(
        id=run.id,
        seed=run.seed,
        status=run.failure.status if run.failure else Status.OK,
        error=run.failure.message if run.failure else None,
        log=run.log_path,
        cached=run.cached,
    )


def _add_run_metrics(run: Run, record: RunRecord, metric_values: MetricValues) -> Run:
    metrics = {name: values.get(record.id) for name, values in metric_values.by_name.items()}
    built_in_metrics = {name: getattr(record, name) for name in RUN_METRICS}
    built_in_metrics["overlap"] = metrics.pop("overlap", None)
    built_in_metrics["longest_copy"] = metric_values.longest_copies.get(record.id)
    return replace(
        run,
        **built_in_metrics,
        bits_per_char=_convert_to_bits(record.val_loss),
        precision=record.precision,
        metrics=metrics,
        engine=record.engine,
        hardware=record.environment.hardware,
        relative_speed_error=record.speed.error,
        waiting=record.speed.waiting,
        clocks=record.clocks,
    )


def _collect_run_metrics(runs: list[Run]) -> dict[str, list[float]]:
    """Return the values of each built-in metric that all `runs` have and that can be averaged."""
    on_one_machine = len({run.hardware for run in runs}) == 1
    values = {}
    for name, metric in RUN_METRICS.items():
        column = [getattr(run, name) for run in runs]
        if None not in column and (on_one_machine or not metric.is_timing):
            values[name] = column
    return values


def _collect_metric_values(runs: list[Run], name: str) -> list[float]:
    return [value for run in runs if (value := run.metrics[name]) is not None]
