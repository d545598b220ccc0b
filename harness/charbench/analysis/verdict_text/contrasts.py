"""The verdict on the rows that are compared with a baseline."""

from collections import defaultdict
from collections.abc import Sequence

from charbench.analysis.verdict_text.leader import (
    ENGINES_DIFFER,
    describe_noise_cause,
    format_metric_name,
)
from charbench.schema.table import LOSS_METRIC, Comparison, Row, TieReason, Verdict
from charbench.text import format_list

NO_CONTRAST_VERDICT = "No verdict: no finished row has a finished baseline."
_MAX_LISTED_ROWS = 8


def describe_contrasts(rows: Sequence[Row], contrasts: Sequence[Comparison]) -> str:
    """Return which rows raise or lower one metric. In each of `contrasts`, row `b` is the baseline."""
    baselines = list(dict.fromkeys(pair.b for pair in contrasts))
    baseline = rows[baselines[0]].label if len(baselines) == 1 else rows[baselines[0]].name
    metric = format_metric_name(contrasts[0])
    significant = [pair for pair in contrasts if pair.verdict is not Verdict.TOO_CLOSE]
    significant.sort(key=lambda pair: -abs(pair.difference))
    ties = defaultdict(list)
    for pair in contrasts:
        ties[pair.reason].append(pair)

    def list_rows(pairs: Sequence[Comparison]) -> str:
        return format_list([rows[pair.a].label + _format_effect(pair) for pair in pairs], _MAX_LISTED_ROWS)

    clauses = [
        f"{verb} with {list_rows(pairs)}"
        for verb, sign in (("rises", 1), ("falls", -1))
        if (pairs := [pair for pair in significant if sign * pair.difference > 0])
    ]
    effects = ", and ".join(clauses) or "changes clearly in no row"
    sentences = [f"Against {baseline}, {metric} {effects}."]
    if pairs := ties[TieReason.SMALL]:
        sentences.append(f"Any effect of {list_rows(pairs)} is small.")
    if pairs := ties[TieReason.NOISY]:
        sentences.append(f"For {list_rows(pairs)}, {describe_noise_cause(pairs)} for a verdict.")
    if pairs := ties[TieReason.ENGINE]:
        sentences.append(f"There is no verdict on {list_rows(pairs)}, as {ENGINES_DIFFER}.")
    return " ".join(sentences)


def _format_effect(pair: Comparison) -> str:
    if pair.verdict is Verdict.TOO_CLOSE:
        return ""
    return f" ({pair.difference:{'+.3f' if pair.figure == LOSS_METRIC else '+.3g'}})"
