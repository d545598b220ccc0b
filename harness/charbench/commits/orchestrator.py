"""Resolving the revisions of `bench regress`, and building the table of their changes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from charbench.commits import history
from charbench.commits.comparison import BaseError, SideComparator
from charbench.commits.git import Repository
from charbench.commits.side import SideError, Version, start_side
from charbench.errors import InputError
from charbench.schema.changes import WORKING_TREE, Change, ChangeTable, CommitChanges, CommitTable, Outcome
from charbench.text import abbreviate_commit, format_list


@dataclass(frozen=True)
class CommitRange:
    base: Version
    versions: list[Version]  # each after its parents; the last is the new side


def resolve_commit_range(
    base: str | None, new: str | None, pythons: tuple[str, str], every_commit: bool
) -> CommitRange:
    """Return the versions from `base` to `new`: all of them with `every_commit`, else only the two ends.

    If `base` is None, only `pythons` differ, and each runs the plugins that are installed for it.
    """
    base_python, new_python = pythons
    if base is None:
        return CommitRange(Version(base_python), [Version(new_python)])
    repository = Repository.discover(Path.cwd())
    base_commit, new_commit = repository.resolve_commit(base), repository.resolve_commit(new or "HEAD")
    base_version = Version(base_python, repository, base_commit)
    new_version = Version(new_python, repository, new_commit if new else None)
    if not every_commit:
        return CommitRange(base_version, [new_version])

    if not repository.is_ancestor(base_commit, new_commit):
        raise InputError(f"{base} is not an ancestor of {new or 'HEAD'}; `git merge-base` finds one")
    versions = [
        Version(new_python, repository, commit) for commit in repository.list_commits(base_commit, new_commit)
    ]
    if not new and repository.has_uncommitted_changes():
        versions.append(new_version)
    if not versions:
        raise InputError(f"there is no commit after {base}")
    return CommitRange(base_version, versions)


def compare_endpoints(commit_range: CommitRange, comparator: SideComparator) -> CommitTable:
    return _build_commit_table(commit_range, _compare_version(comparator, commit_range.versions[-1])[0])


def find_first_bad(commit_range: CommitRange, comparator: SideComparator) -> CommitTable:
    changes, last = _compare_version(comparator, commit_range.versions[-1])
    table = replace(_build_commit_table(commit_range, changes), commits=[last])
    if table.ok:
        return table
    repository = commit_range.base.repository
    versions = {version.id: version for version in commit_range.versions}
    assert repository

    def rank(bad: str, good: list[str]) -> list[str]:
        tip = last.parents[0] if bad == WORKING_TREE else bad
        return repository.rank_bisection_points(tip, [commit_range.base.id, *good])

    with _open_commit_measurer(comparator) as measure:
        bisection = history.bisect(rank, lambda commit: measure(versions[commit]), last)
    verdict = f"{table.verdict} The first bad commit is {_format_commit_title(bisection.first_bad)}."
    if names := [abbreviate_commit(commit.commit) for commit in bisection.skipped]:
        verdict += (
            f" The fault may also lie in {format_list(names)}, just before it, which could not be judged."
        )
    commits = [bisection.measured[commit] for commit in versions if commit in bisection.measured]
    return _attach_commits(replace(table, verdict=verdict, first_bad=bisection.first_bad.commit), commits)


def measure_each(commit_range: CommitRange, comparator: SideComparator) -> CommitTable:
    with _open_commit_measurer(comparator) as measure:
        measured = [measure(version) for version in commit_range.versions[:-1]]
    changes, last = _compare_version(comparator, commit_range.versions[-1])
    commits = history.annotate_steps([*measured, last], comparator.thresholds)
    return _attach_commits(_build_commit_table(commit_range, changes), list(commits))


@contextmanager
def _open_commit_measurer(comparator: SideComparator) -> Iterator[Callable[[Version], CommitChanges]]:
    """Yield a function that measures a commit of the range against its merge base with the base.

    A commit from before the base was merged in lacks the base's improvements, which is no regression.
    """
    base, stack = comparator.base.version, ExitStack()
    merge_base_comparator: SideComparator | None = None  # only the latest merge base's process is kept

    def measure(version: Version) -> CommitChanges:
        nonlocal merge_base_comparator
        assert base.repository
        assert base.commit
        assert version.commit
        merge_base = base.repository.find_merge_base(base.commit, version.commit)
        if merge_base is None or merge_base == base.commit:
            return _compare_version(comparator, version)[1]
        if merge_base_comparator is None or merge_base_comparator.base.version.commit != merge_base:
            stack.close()
            side = stack.enter_context(start_side(replace(base, commit=merge_base), comparator.data_paths))
            merge_base_comparator = replace(comparator, base=side)
        try:
            measured = _compare_version(merge_base_comparator, version)[1]
        except BaseError as error:
            measured = _describe_commit(version, Outcome.UNCLEAR, [], str(error))
        return replace(measured, merge_base=merge_base.id)

    with stack:
        yield measure


def _compare_version(comparator: SideComparator, version: Version) -> tuple[ChangeTable, CommitChanges]:
    with start_side(version, comparator.data_paths) as side:
        try:
            table = comparator.compare_side(side)
            failed_models = [
                change.model for change in table.changes if change.figure == "status" and change.regression
            ]
            error = f"{format_list(failed_models)} does not run" if failed_models else None
        except SideError as failure:
            error = str(failure)
            verdict = f"Regression: {version.name} does not run: {error}"
            table = ChangeTable([], verdict, status=Outcome.REGRESSION)
        finally:  # also for the processes that were timed, whose errors do not propagate
            comparator.base.require_own_files()
            side.require_own_files()
    return table, _describe_commit(version, table.status, table.changes, error)


def _describe_commit(
    version: Version, status: Outcome, changes: list[Change], error: str | None
) -> CommitChanges:
    if commit := version.commit:
        parents = list(commit.parents)
        return CommitChanges(commit.id, commit.date, commit.subject, status, changes, error, parents=parents)
    parents = [version.repository.resolve_commit("HEAD").id] if version.repository else []
    return CommitChanges(version.id, None, "", status, changes, error, parents=parents)


def _attach_commits(table: CommitTable, commits: list[CommitChanges]) -> CommitTable:
    notes = list(table.notes)
    for merge_base in dict.fromkeys(commit.merge_base for commit in commits if commit.merge_base):
        names = [abbreviate_commit(commit.commit) for commit in commits if commit.merge_base == merge_base]
        notes.append(
            f"The figures of {format_list(names, max_items=5)} are against {abbreviate_commit(merge_base)}, "
            "where that branch left the base's history."
        )
    return replace(table, notes=notes, commits=commits)


def _build_commit_table(commit_range: CommitRange, changes: ChangeTable) -> CommitTable:
    new = commit_range.versions[-1]
    notes = [f"The base is {commit_range.base.name}, and the new side is {new.name}.", *changes.notes]
    return CommitTable(**vars(replace(changes, notes=notes)), base=commit_range.base.id, new=new.id)


def _format_commit_title(commit: CommitChanges) -> str:
    return f"{abbreviate_commit(commit.commit)} ({commit.subject})" if commit.date else f"the {commit.commit}"
