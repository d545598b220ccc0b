"""Lookup of a stored row or run by model name or variant."""

from collections.abc import Iterable
from dataclasses import asdict

from charbench.errors import InputError, make_unknown_name_error
from charbench.schema.table import Row, Run, Table
from charbench.schema.variant import format_value, parse_variant
from charbench.text import format_list


def find_best_run(tables: Iterable[Table], variant: str, directory_name: str) -> Run:
    """Return the run with the lowest val loss in the first table with a finished row for `variant`."""
    known_variants = set()
    for table in tables:
        known_variants |= {row.variant for row in table.finished_rows}
        if matches := _match_rows(table.finished_rows, variant):
            best_row = min(matches, key=lambda row: row.val_loss or 0)
            return min(best_row.runs, key=lambda run: run.val_loss or 0)
    if not known_variants:
        raise InputError(f"{directory_name} has no finished run; make one with `bench run`, or give --out")
    raise make_unknown_name_error(f"run or model in {directory_name}:", variant, known_variants)


def find_variant_rows(table: Table, name: str, subject: str) -> list[Row]:
    """Return the rows that `name` selects, which must be of one variant. `subject` starts an error."""
    matches = _match_rows(table.rows, name)
    if not matches:
        raise make_unknown_name_error(f"row for {subject}:", name, {row.label for row in table.rows})
    if len(names := list(dict.fromkeys(row.name for row in matches))) > 1:
        raise InputError(f"{subject} {name} is ambiguous; choose from {format_list(names, max_items=20)}")
    return matches


def has_row(table: Table, name: str) -> bool:
    return bool(_match_rows(table.rows, name))


def find_finished_row(table: Table, name: str) -> Row:
    """Return the one row that `name` selects. Raise `InputError` if there are several or it has failed."""
    matches = _match_rows(table.rows, name)
    if not matches:
        raise make_unknown_name_error("row", name, {row.label for row in table.rows})
    if len(matches) > 1:
        labels = format_list([repr(row.label) for row in matches], max_items=20)
        raise InputError(f"{name} is {len(matches)} rows; choose from {labels}")
    if matches[0].error:
        raise InputError(f"{matches[0].label} has no losses: {matches[0].error}")
    return matches[0]


def _match_rows(rows: list[Row], name: str) -> list[Row]:
    """Return the rows that are called `name`, or else those that have all options that it specifies."""
    exact_matches = [row for row in rows if name in (row.variant, row.name, row.label)]
    return exact_matches or [row for row in rows if _matches_variant(row, name)]


def _matches_variant(row: Row, variant: str) -> bool:
    """Return True if `row` has the model and every option value that `variant` specifies."""
    model, assignments = parse_variant(variant)
    run_settings = {"tokenizer": row.tokenizer, "threads": row.threads, "precision": row.precision}
    values = {**run_settings, **(asdict(row.recipe) if row.recipe else {}), **row.options}
    return model == row.model and all(
        assignment.name in values
        and format_value(values[assignment.name]) in (assignment.text, f"{assignment.text}.0")
        for assignment in assignments
    )
