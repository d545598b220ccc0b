"""The checks before training: match sizes, and reject variants that cannot be built or counted as asked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from charbench.contract import Value
from charbench.data.corpus import Corpus
from charbench.errors import InputError
from charbench.executors.interface import Reply
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import Preflight
from charbench.experiment.plan import PlannedRow
from charbench.experiment.settings.definitions import Experiment
from charbench.hashing import hash_value
from charbench.schema.budget import BudgetUnit
from charbench.schema.spec import Failure

_Reply = Reply[Mapping[str, Value]] | Failure


@dataclass(frozen=True)
class PreflightChecker:
    """Checks each row in a worker. Rows that differ only in device or rates share one request."""

    experiment: Experiment
    corpora: Mapping[str, Corpus]  # by tokenizer
    block: int | None
    local: LocalExecutor
    timeout: float
    _replies: dict[str, _Reply] = field(default_factory=dict)

    def validate_rows(
        self, rows: list[PlannedRow], has_run_before: Callable[[PlannedRow], bool]
    ) -> list[PlannedRow]:
        """Return `rows` with matched widths, or raise `InputError` for a row with invalid input.

        A row whose size cannot be matched gets a `failure`. Any other fault is reported by the row's run.
        """
        rows_to_check = [
            row for row in rows if row.size or (_needs_validation(row) and not has_run_before(row))
        ]
        for row, reply in zip(rows_to_check, self._query_workers(rows_to_check), strict=True):
            if isinstance(reply, Failure) and reply.is_input_error:
                raise InputError(f"{row.variant.label}: {reply.message}")
        return self.match_widths(rows)

    def match_widths(self, rows: list[PlannedRow]) -> list[PlannedRow]:
        """Return `rows` with the width that gives each its `size`, given its `searched_options`."""
        replies = iter(self._query_workers([row for row in rows if row.size]))
        return [_apply_matched_width(row, next(replies)) if row.size else row for row in rows]

    def _query_workers(self, rows: list[PlannedRow]) -> list[_Reply]:
        keys, requests = [], {}
        for row in rows:
            variant = row.variant.add_overrides(row.searched_options)
            tokenizer = variant.get_run_setting("tokenizer", self.experiment)
            key = hash_value(
                (variant.model.name, variant.options, tokenizer, row.size, _has_flops_budget(row))
            )
            keys.append(key)
            if key not in self._replies:
                corpus = self.corpora[tokenizer].take_inspection_subset()
                requests[key] = Preflight(
                    variant.model, variant.options, corpus, self.block, row.size, _has_flops_budget(row)
                )
        replies = self.local.call_each(requests.values(), self.timeout)
        self._replies.update(zip(requests, replies, strict=True))
        return [self._replies[key] for key in keys]


def _has_flops_budget(row: PlannedRow) -> bool:
    return row.budget is not None and row.budget.unit is BudgetUnit.FLOPS


def _needs_validation(row: PlannedRow) -> bool:
    has_option_overrides = bool(row.variant.overrides.keys() & row.variant.model.options.keys())
    return has_option_overrides or _has_flops_budget(row)


def _apply_matched_width(row: PlannedRow, reply: _Reply) -> PlannedRow:
    if isinstance(reply, Failure):
        return replace(row, failure=replace(reply, message=f"while matching its size: {reply.message}"))
    width = str(row.variant.model.hints.width)
    return replace(row, matched={width: reply.value[width]})
