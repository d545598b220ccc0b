"""Choosing one engine for all rows with a budget in seconds, as a faster engine would train more steps."""

from collections.abc import Callable
from dataclasses import replace

from charbench.executors.interface import Executor, Reply, map_in_parallel
from charbench.executors.requests import ProbeEngine
from charbench.experiment.plan import PlannedRow, Planner
from charbench.schema.budget import BudgetUnit
from charbench.text import format_list


def assign_shared_engines(
    rows: list[PlannedRow],
    planner: Planner,
    executor: Executor,
    timeout: float,
    print_note: Callable[[str], None],
) -> list[PlannedRow]:
    """With `--engine auto`, compile a device's timed rows only if each would be compiled by itself."""
    if planner.experiment.engine != "auto":
        return rows

    def is_compilable(row: PlannedRow) -> bool | None:
        """Return None for a model that fails. Its runs report that, and it decides nothing here."""
        run = planner.plan_run(row, seed=0)
        request = ProbeEngine(run.spec.train_spec, planner.corpora[run.spec.tokenizer], run.sources)
        reply = executor.call(request, timeout)
        return reply.value if isinstance(reply, Reply) else None

    rows = list(rows)
    for device in planner.experiment.device:
        timed_rows = {index: row for index, row in enumerate(rows) if row.device == device and _is_timed(row)}
        if len(timed_rows) < 2:
            continue
        compilable_flags = map_in_parallel(is_compilable, timed_rows.values(), executor.capacity)
        eager_labels = [
            row.variant.label
            for row, is_row_compilable in zip(timed_rows.values(), compilable_flags, strict=True)
            if is_row_compilable is False
        ]
        if eager_labels and any(compilable_flags):
            labels = format_list(list(dict.fromkeys(eager_labels)))
            print_note(f"The budget is in seconds, so all rows run eagerly, like {labels}.")
        for index, row in timed_rows.items():
            rows[index] = replace(row, engine="eager" if eager_labels else "compiled")
    return rows


def _is_timed(row: PlannedRow) -> bool:
    return row.budget is not None and row.budget.unit is BudgetUnit.SECONDS and not row.failure
