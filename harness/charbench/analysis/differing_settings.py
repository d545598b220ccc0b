"""Notes on every setting and model option in which the rows of a table differ."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from charbench.analysis.row_settings import ROW_SETTINGS, get_row_settings
from charbench.contract import Value
from charbench.schema.table import Row
from charbench.schema.variant import OPTIMIZER_PREFIX, format_value, parse_variant
from charbench.text import format_list

NOTE_PREFIX = "Rows differ in "
_MAX_VALUES, _MAX_LABELS = 8, 4  # in one note, and for one value
_ABSENT = "absent"  # an option that only another version of the plugin has


def describe_differing_settings(
    rows: Sequence[Row], is_stated: Callable[[Row, str], bool] = lambda row, name: False
) -> Iterator[str]:
    """Yield a note for each setting that has several values, and for each such option of one model.

    A row is left out of a note if its label has the value, or if `is_stated(row, setting)`.
    """
    settings = [(row, get_row_settings(row)) for row in rows]
    for name in ROW_SETTINGS:
        values = [(row, row_settings[name]) for row, row_settings in settings if name in row_settings]
        yield from _describe_values(name, name, values, is_stated, f"--columns {name}")
    options = [(row, row.recipe.optimizer_options) for row in rows if row.recipe]
    for name in dict.fromkeys(name for _, row_options in options for name in row_options):
        values = [(row, row_options.get(name, "the default")) for row, row_options in options]
        key = OPTIMIZER_PREFIX + name
        yield from _describe_values(key, key, values, is_stated, "--format json")
    rows_by_model = defaultdict(list)
    for row in rows:
        rows_by_model[row.model].append(row)
    for model, variants in rows_by_model.items():
        for name in dict.fromkeys(name for row in variants for name in _list_model_options(row)):
            values = [(row, row.options.get(name, _ABSENT)) for row in variants]
            yield from _describe_values(f"{model}'s {name}", name, values, is_stated, "--format json")


def _list_model_options(row: Row) -> list[str]:
    """Return the keys of `row.options`, without the settings that were given or tuned for the row."""
    overridden = {assignment.name for assignment in parse_variant(row.variant)[1]} | row.tuned.keys()
    settings = {"recipe", *ROW_SETTINGS, *(name for name in overridden if name.startswith(OPTIMIZER_PREFIX))}
    return [name for name in row.options if name not in overridden or name not in settings]


def _describe_values(
    subject: str,
    name: str,
    values: list[tuple[Row, Value]],
    is_stated: Callable[[Row, str], bool],
    flag: str,
) -> Iterator[str]:
    """Yield at most one note. `flag` prints every row's value, for a note that has to omit some."""
    if len({value for _, value in values}) < 2:
        return
    labels_by_value = defaultdict(list)
    for row, value in values:
        if not is_stated(row, name) and not _is_in_label(row, name, value):
            labels_by_value[value].append(row.label)
    # In an ablation, a row has the baseline's value unless its label says otherwise.
    baseline_values = {value for row, value in values if row.is_baseline}
    if len(labels_by_value) <= 1 and labels_by_value.keys() <= baseline_values:
        return
    groups = sorted(labels_by_value.items(), key=lambda group: len(group[1]))  # the most frequent value last
    clauses = [
        f"{format_value(value)} for {format_list(labels, max_items=_MAX_LABELS)}" for value, labels in groups
    ]
    explicit_groups = groups
    if len(groups[-1][1]) > _MAX_LABELS:
        *explicit_groups, (value, labels) = groups
        has_all_rows = sum(len(labels) for _, labels in groups) == len(values)
        scope = f"for the other {len(labels)}" if has_all_rows else "wherever no other value is stated"
        clauses[-1] = f"{format_value(value)} {scope}"
    is_incomplete = any(len(labels) > _MAX_LABELS for _, labels in explicit_groups)
    if len(clauses) > _MAX_VALUES:
        is_incomplete = True
        clauses[_MAX_VALUES - 1 :] = [f"and {len(clauses) - _MAX_VALUES + 1} more values"]
    advice = f" {flag} shows each row's." if is_incomplete else ""
    yield f"{NOTE_PREFIX}{subject}, which is {'; '.join(clauses)}.{advice}"


def _is_in_label(row: Row, name: str, value: Value) -> bool:
    assignment = f":{name}={format_value(value)}"
    return any(assignment + end in f":{row.label} " for end in ": ")
