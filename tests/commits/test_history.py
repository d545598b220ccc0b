"""Bisection, step detection and the timing statistics, on synthetic measurements."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from charbench.analysis.speed_changes import (
    MIN_ROUNDS,
    TimingRound,
    compute_interleaved_change,
    is_conclusive,
)
from charbench.commits.history import annotate_steps, bisect
from charbench.schema.changes import Change, CommitChanges, Outcome, Thresholds


def make_commit(index, fraction, status=None, metric="speed"):
    """Return a commit whose `metric` changed by `fraction`, or one that does not run for None."""
    parents = [str(index - 1)]
    if fraction is None:
        return CommitChanges(str(index), None, "", Outcome.REGRESSION, [], "SyntaxError", parents=parents)
    status = status or (Outcome.REGRESSION if fraction < -0.05 else Outcome.OK)
    change = Change(
        "net", metric, 100, 100 * (1 + fraction), fraction, fraction - 0.02, fraction + 0.02, status=status
    )
    return CommitChanges(str(index), None, "", status, [change], parents=parents)


def bisect_linear(commits):
    def rank(bad, good):
        first_index = max(map(int, good), default=-1) + 1
        return [
            str(n)
            for n in sorted(
                range(first_index, int(bad) + 1), key=lambda n: abs(2 * n + 1 - first_index - int(bad))
            )
        ]

    return bisect(rank, lambda commit: commits[int(commit)], commits[-1])


@given(st.integers(1, 40), st.data())
def test_bisection_finds_the_first_bad_commit_and_lists_the_skipped_ones_before_it(count, data):
    first_index = data.draw(st.integers(0, count - 1))
    broken = data.draw(st.sets(st.integers(0, count - 1))) - {count - 1}
    commits = [make_commit(n, None if n in broken else -0.1 * (n >= first_index)) for n in range(count)]
    bisection = bisect_linear(commits)

    bad = min(set(range(first_index, count)) - broken)
    good = max(set(range(-1, first_index)) - broken)
    assert bisection.first_bad is commits[bad]
    assert sorted(bisection.skipped, key=commits.index) == commits[good + 1 : bad]
    assert broken or len(bisection.measured) <= 1 + math.ceil(math.log2(count))


def test_bisection_ignores_regressions_that_the_last_commit_lacks():
    other_regression = make_commit(1, 0.5, Outcome.REGRESSION, "val_loss")
    commits = [make_commit(0, 0), other_regression, make_commit(2, -0.1), make_commit(3, -0.1)]
    assert bisect_linear(commits).first_bad is commits[2]


def test_bisection_finds_the_first_failing_commit_if_the_last_one_fails():
    commits = [make_commit(n, fraction) for n, fraction in enumerate([0, -0.1, None, None, None])]
    assert bisect_linear(commits).first_bad is commits[2]


def test_a_step_is_marked_once_in_either_direction_and_across_a_commit_that_does_not_run():
    fractions = [0.01, -0.01, None, -0.2, -0.21, -0.19, 0.0]
    commits = annotate_steps([make_commit(*pair) for pair in enumerate(fractions)], Thresholds())
    steps = {
        commit.commit: (round(step.change, 2), step.regression) for commit in commits for step in commit.steps
    }
    assert steps == {"3": (-0.19, True), "6": (0.23, False)}


@pytest.mark.parametrize(("slowdown", "min_rate", "max_rate"), [(0, 0, 0.02), (0.05, 0.9, 1)])
def test_sequential_testing_keeps_false_positives_and_negatives_rare(slowdown, min_rate, max_rate):
    generator = np.random.default_rng(0)

    def make_round():
        machine_noise = generator.lognormal(0, 0.3, 30)  # common to both sides
        process_noise = generator.lognormal(0, 0.012, (2, 1)) * [[1], [1 / (1 - slowdown)]]
        return TimingRound(
            np.ones((2, 30)), machine_noise * process_noise * generator.lognormal(0, 0.05, (2, 30))
        )

    def is_flagged():
        rounds = [make_round() for _ in range(MIN_ROUNDS)]
        while (
            not is_conclusive(speed := compute_interleaved_change("net", rounds, 0.02), 0.02)
            and len(rounds) < 10
        ):
            rounds.append(make_round())
        return speed.regression

    assert min_rate <= np.mean([is_flagged() for _ in range(200)]) <= max_rate
