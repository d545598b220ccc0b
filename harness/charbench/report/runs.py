"""Stored runs as flat records, for a DataFrame."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from charbench.schema.record import RunRecord
from charbench.schema.run_metrics import RUN_METRICS
from charbench.schema.table import Table

_TABLE_ONLY_METRICS = ("overlap", "longest_copy", "bits_per_char")  # not stored in records


def flatten_runs(records: Iterable[RunRecord], tables: Iterable[tuple[str, Table]]) -> list[dict[str, Any]]:
    """Return a dict for each record, with the variant and the metrics from the tables that include it.

    `tables` are (title, table) pairs, oldest first.
    """
    runs_by_id = {record.id: _flatten_record(record) for record in records}
    for title, table in tables:
        for row in table.rows:
            for run in row.runs:
                if (values := runs_by_id.get(run.id)) is None:
                    continue
                values |= {"variant": row.variant, "data": "; ".join(table.data.sources), "size": row.size}
                values["train_fraction"] = row.train_fraction
                values["tables"] = list(dict.fromkeys([*values["tables"], title]))
                values |= {
                    name: value for name in _TABLE_ONLY_METRICS if (value := getattr(run, name)) is not None
                }
                values |= {f"metric_{name}": value for name, value in run.metrics.items()}
    return sorted(runs_by_id.values(), key=lambda run: (run["model"], run["variant"] or "", run["seed"]))


def _flatten_record(record: RunRecord) -> dict[str, Any]:
    """Return `record` as a flat dict. Options get a prefix, as their names may collide with other keys."""
    spec = record.spec
    return {
        "id": record.id,
        "model": spec.model,
        "variant": None,
        "seed": spec.seed,
        "budget": str(spec.budget) if spec.budget else None,
        **{name: getattr(record, name) for name in RUN_METRICS},
        **(asdict(spec.recipe) if spec.recipe else {}),
        **{f"option_{name}": value for name, value in spec.options.items()},
        "device": spec.device,
        "tokenizer": spec.tokenizer,
        "threads": spec.threads,
        "precision": record.precision,
        "engine": record.engine,
        "hardware": record.environment.hardware,
        "torch": record.environment.torch,
        "flops_definition": record.flops_definition,
        "data_digest": spec.data,
        "data": None,
        "tables": [],
        "origin": record.origin,
    }
