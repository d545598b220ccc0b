"""The verdict on the changes that `bench compare` and `bench regress` find."""

from collections.abc import Sequence

from charbench.schema.changes import Change, Outcome, Thresholds
from charbench.text import format_list


def format_change_verdict(changes: Sequence[Change], advice: str) -> str:
    """Name the regressions and the unclear changes. `advice` says how to resolve the unclear ones."""
    regressions, unclear = (
        format_list([change.subject for change in changes if change.status is outcome])
        for outcome in (Outcome.REGRESSION, Outcome.UNCLEAR)
    )
    sentences = [f"Regression: {regressions}."] if regressions else []
    if unclear:
        sentences.append(f"For {unclear} this cannot tell, {advice}.")
    return " ".join(sentences) or "No regression."


def describe_regression_rule(thresholds: Thresholds) -> str:
    return (
        f"A row has regressed if it is over {100 * thresholds.slowdown:g}% slower, or if its val loss has "
        f"risen by over {thresholds.loss:g}, and the interval excludes 0."
    )
