"""Analysing a range of commits: bisection for the first bad one, and step changes between commits."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from charbench.schema.changes import Change, CommitChanges, Outcome, Thresholds

_MIN_MEMORY_STEP = 0.05  # a fraction; used if there is no memory threshold


@dataclass(frozen=True)
class Bisection:
    measured: dict[str, CommitChanges]  # by id
    first_bad: CommitChanges
    skipped: list[CommitChanges]  # its ancestors that could not be classified, and may be the cause


@dataclass(frozen=True)
class _Level:
    """The state of one metric that a commit passes to its children."""

    change: Change | None = None  # the latest measurement; None is the base's value
    step_commits: frozenset[str] = frozenset()  # the ancestors with a step change of the metric


def bisect(
    rank: Callable[[str, list[str]], list[str]], measure: Callable[[str], CommitChanges], last: CommitChanges
) -> Bisection:
    """Find the first commit that has a regression of `last`, which is known to be bad.

    `rank(bad, good)` returns the ids of the commits that may be the first, the best one to measure first.
    """
    regressed_subjects = {change.subject for change in last.changes if change.regression}
    measured = {last.commit: last}
    bad = last.commit
    good: list[str] = []
    while True:
        candidates = rank(bad, good)
        commit = next((commit for commit in candidates if commit not in measured), None)
        if commit is None:
            return Bisection(
                measured, measured[bad], [measured[candidate] for candidate in candidates if candidate != bad]
            )
        measured[commit] = measure(commit)
        match _classify_commit(measured[commit], regressed_subjects, is_failure_sought=bool(last.error)):
            case Outcome.OK:
                good.append(commit)
            case Outcome.REGRESSION:
                bad = commit


def _classify_commit(commit: CommitChanges, regressed_subjects: set[str], is_failure_sought: bool) -> Outcome:
    """Return OK or REGRESSION for the bisection, or UNCLEAR for a commit that must be skipped."""
    if commit.error and commit.status is Outcome.REGRESSION and is_failure_sought:
        return Outcome.REGRESSION
    outcomes = [change.status for change in commit.changes if change.subject in regressed_subjects]
    if Outcome.REGRESSION in outcomes:
        return Outcome.REGRESSION
    return Outcome.UNCLEAR if commit.error or Outcome.UNCLEAR in outcomes else Outcome.OK


def annotate_steps(commits: Sequence[CommitChanges], thresholds: Thresholds) -> Iterator[CommitChanges]:
    """Add each commit's steps from its parents, which come before it. Any other parent counts as the base.

    A commit that lacks a metric inherits its parents' value. A merge does not repeat its branches' steps:
    it has one only if it differs from every parent, and one parent has all the earlier steps.
    """
    levels: dict[str, dict[str, _Level]] = {}  # by commit and subject
    for commit in commits:
        parents = [levels.get(parent, {}) for parent in commit.parents] or [{}]
        changes = {change.subject: change for change in commit.changes if change.change is not None}
        levels[commit.commit], steps = {}, []
        for subject in dict.fromkeys([*changes, *(subject for parent in parents for subject in parent)]):
            inherited = [parent.get(subject, _Level()) for parent in parents]
            inherited.sort(key=lambda level: -len(level.step_commits))
            step_commits = frozenset[str]().union(*(level.step_commits for level in inherited))
            change = changes.get(subject)
            if change and inherited[0].step_commits == step_commits:
                base = replace(change, new=change.base, change=0.0, low=None, high=None)
                parent_steps = [_detect_step(level.change or base, change, thresholds) for level in inherited]
                if parent_steps[0] and all(parent_steps):
                    steps.append(parent_steps[0])
                    step_commits |= {commit.commit}
            levels[commit.commit][subject] = _Level(change or inherited[0].change, step_commits)
        yield replace(commit, steps=steps)


def _detect_step(before: Change, after: Change, thresholds: Thresholds) -> Change | None:
    """Return the change from `before` to `after` if it exceeds the threshold in either direction.

    Return None if it does not, or if their confidence intervals overlap.
    """
    old, old_low, old_high = _get_change_interval(before)
    new, new_low, new_high = _get_change_interval(after)
    size = new - old if after.figure == "val_loss" else (1 + new) / (1 + old) - 1
    min_size = {
        "speed": thresholds.slowdown,
        "val_loss": thresholds.loss,
        "params": thresholds.params or 0,
        "peak_memory": thresholds.memory or _MIN_MEMORY_STEP,
    }[after.figure]
    if abs(size) <= min_size or (new_low <= old_high and old_low <= new_high):
        return None
    is_worse = size < 0 if after.figure == "speed" else size > 0
    outcome = Outcome.REGRESSION if is_worse and after.regression else Outcome.OK
    return Change(after.model, after.figure, before.new, after.new, size, status=outcome)


def _get_change_interval(change: Change) -> tuple[float, float, float]:
    assert change.change is not None
    if change.low is None or change.high is None:
        return change.change, change.change, change.change
    return change.change, change.low, change.high
