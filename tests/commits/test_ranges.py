"""`--bisect` and `--each` on real histories with merges, and synthetic measurements."""

import subprocess
import sys
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from charbench.commits import orchestrator
from charbench.commits.comparison import BaseError
from charbench.schema.changes import Change, ChangeTable, Outcome, Thresholds
from support import run_git

PYTHONS = (sys.executable, sys.executable)


@dataclass
class FakeComparator:
    """A commit's subject is its index in `losses`. A loss of None does not run."""

    base: SimpleNamespace
    losses: list
    thresholds = Thresholds()
    data_paths = ()

    def compare_side(self, new):
        before, after = (self.losses[int(side.version.commit.subject)] for side in (self.base, new))
        if before is None:
            raise BaseError("the base does not run")
        status = Outcome.REGRESSION if after > before else Outcome.OK
        change = Change("net", "val_loss", before, after, after - before, status=status)
        return ChangeTable([change], "", status=status)


@contextmanager
def start_fake_side(version, data_paths=()):
    yield SimpleNamespace(version=version, require_own_files=lambda: None)


@contextmanager
def create_history(parents):
    """Yield the ids of commits in a new working directory. Commit `n` has the parents `parents[n]`."""
    stream = ""
    for index, indices in enumerate(parents):
        stream += (
            f"commit refs/heads/c{index}\nmark :{index + 1}\ncommitter a <a@example.org> {index} +0000\n"
        )
        stream += f"data <<END\n{index}\nEND\n"
        stream += "".join(f"{'merge' if n else 'from'} :{parent + 1}\n" for n, parent in enumerate(indices))
    with TemporaryDirectory() as directory, chdir(directory):
        run_git("init")
        subprocess.run(["git", "fast-import", "--quiet"], input=stream, text=True, check=True)
        run_git("switch", f"c{len(parents) - 1}")
        yield run_git("rev-parse", *(f"c{index}" for index in range(len(parents)))).split()


def run_range(build_table, base, losses):
    commit_range = orchestrator.resolve_commit_range(base, "HEAD", PYTHONS, True)
    with (
        patch.object(orchestrator, "start_side", start_fake_side),
        start_fake_side(commit_range.base) as side,
    ):
        return build_table(commit_range, FakeComparator(side, losses))


def run_git_bisect(base, bad_commits):
    output = run_git("bisect", "start", "--no-checkout", "HEAD", base)
    while "is the first" not in output:
        output = run_git("bisect", "bad" if run_git("rev-parse", "BISECT_HEAD") in bad_commits else "good")
    return run_git("rev-parse", "refs/bisect/bad")


def list_ancestors(parents):
    """Return each commit's ancestors, itself included."""
    ancestors = []
    for index, indices in enumerate(parents):
        ancestors.append({index}.union(*(ancestors[parent] for parent in indices)))
    return ancestors


@st.composite
def histories(draw):
    """Commit 0 is the root, and the last one merges every branch that is still open."""
    parents = [[]]
    for index in range(1, draw(st.integers(3, 10))):
        parents.append(draw(st.lists(st.integers(0, index - 1), min_size=1, max_size=2, unique=True)))
    tips = set(range(len(parents))).difference(*parents)
    return [*parents, draw(st.permutations(sorted(tips)))]


@settings(max_examples=20)
@given(histories(), st.data())
def test_bisection_agrees_with_git_bisect_whichever_commits_are_bad(parents, data):
    losses = [0, *(data.draw(st.integers(0, 1)) for _ in parents[2:]), 1]
    with create_history(parents) as ids:
        # `git bisect` leaves its refs behind, which must have no effect.
        expected = run_git_bisect(ids[0], {id for id, loss in zip(ids, losses, strict=True) if loss})
        assert run_range(orchestrator.find_first_bad, ids[0], losses).first_bad == expected


@settings(max_examples=20)
@given(histories(), st.data())
def test_only_the_regressing_commit_is_blamed_when_branches_lack_the_bases_improvements(parents, data):
    ancestors = list_ancestors(parents)
    base = data.draw(st.integers(0, len(parents) - 2))
    culprit = data.draw(st.sampled_from(sorted(ancestors[-1] - ancestors[base])))
    losses = [
        (culprit in commit_ancestors) - len(commit_ancestors & ancestors[base])
        for commit_ancestors in ancestors
    ]
    assume(
        all(commit_ancestors & ancestors[base] in ancestors for commit_ancestors in ancestors)
    )  # each has a single merge base
    with create_history(parents) as ids:
        bad_commits = {
            id for id, commit_ancestors in zip(ids, ancestors, strict=True) if culprit in commit_ancestors
        }
        first_bad = run_range(orchestrator.find_first_bad, ids[base], losses).first_bad
        assert first_bad == run_git_bisect(ids[base], bad_commits) == ids[culprit]
        commits = run_range(orchestrator.measure_each, ids[base], losses).commits
        assert [commit.commit for commit in commits if commit.steps] == [ids[culprit]]


def test_a_merge_does_not_repeat_the_steps_of_its_two_branches():
    with create_history([[], [0], [0], [1, 2], [3]]) as ids:
        commits = run_range(orchestrator.measure_each, ids[0], [0, 1, 2, 3, 7]).commits
    assert {commit.subject: step.change for commit in commits for step in commit.steps} == {
        "1": 1,
        "2": 2,
        "4": 4,
    }


def test_commit_whose_merge_base_does_not_run_is_skipped():
    with create_history([[], [0], [0], [2, 1]]) as ids:
        table = run_range(orchestrator.find_first_bad, ids[1], [None, 0, 5, 1])
    assert table.first_bad == ids[3]
    assert f"may also lie in {ids[2][:10]}" in table.verdict
    assert (table.commits[0].status, table.commits[0].merge_base) == (Outcome.UNCLEAR, ids[0])
