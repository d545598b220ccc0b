"""Running every row's search, that of `--tune auto` or of `--tune N`, in synchronized rounds."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

from charbench.experiment.learning_policies import RATE_SETTINGS
from charbench.experiment.plan import PlannedRow, PlannedRun, Planner
from charbench.experiment.search.full_search import build_search_space, run_full_search
from charbench.experiment.search.line_search import Candidate, Search
from charbench.experiment.search.short_search import run_short_search
from charbench.experiment.study import FinishedRow, FinishedTrial
from charbench.schema.spec import Status

MatchWidths = Callable[[list[PlannedRow]], list[PlannedRow]]
RunTrials = Callable[[list[PlannedRun], str], list[FinishedTrial]]


def search_rows(
    rows: list[PlannedRow], planner: Planner, match_widths: MatchWidths, run_trials: RunTrials
) -> list[FinishedRow]:
    """Return each row with its trials and the settings that they selected, and no runs yet.

    All rows advance through their rounds together, so the candidates never depend on --jobs.
    """
    searches = {index: _start_search(row, planner) for index, row in enumerate(rows)}
    trials: list[list[FinishedTrial]] = [[] for _ in rows]
    best_candidates: dict[int, Candidate] = {}
    round_trials: dict[int, list[FinishedTrial]] = {}
    for round_number in count(1):
        pending: list[tuple[int, Candidate]] = []
        for index, search in list(searches.items()):
            try:
                candidates = search.send(round_trials[index]) if index in round_trials else next(search)
                pending += [(index, candidate) for candidate in candidates]
            except StopIteration as stop:
                best_candidates[index] = stop.value
                del searches[index]
        if not pending:
            break
        trial_rows = match_widths([_apply_candidate(rows[index], candidate) for index, candidate in pending])
        finished = run_trials(
            [planner.plan_trial(row) for row in trial_rows], f"trials, round {round_number}"
        )
        round_trials = {index: [] for index in searches}
        for (index, _), row, trial in zip(pending, trial_rows, finished, strict=True):
            round_trials[index].append(replace(trial, settings=_get_trial_settings(row, planner)))
            trials[index].append(round_trials[index][-1])

    best_rows = match_widths(
        [_apply_candidate(row, best_candidates[index]) for index, row in enumerate(rows)]
    )
    return [
        FinishedRow(
            _propagate_timeout(row, row_trials),
            planner.build_recipe(row),
            planner.get_rates_source(row),
            row_trials,
            runs=[],
        )
        for row, row_trials in zip(best_rows, trials, strict=True)
    ]


def plan_first_run(row: PlannedRow, planner: Planner) -> PlannedRun:
    """Return the row's first trial, or its first run if it has no search."""
    candidates = next(_start_search(row, planner), None)
    return (
        planner.plan_trial(_apply_candidate(row, candidates[0]))
        if candidates
        else planner.plan_run(row, seed=0)
    )


def _start_search(row: PlannedRow, planner: Planner) -> Search[Candidate]:
    if row.failure:
        return {}
    if trial_count := planner.experiment.full_trials:
        return (yield from run_full_search(build_search_space(row, planner), trial_count))
    policy = planner.make_learning_policy(row.variant)
    if policy.needs_short_search():
        is_shared = planner.plan_run(row, seed=0).spec.can_branch
        return (yield from run_short_search(policy.get_default_lr(), is_shared))
    return {}


def _apply_candidate(row: PlannedRow, candidate: Candidate) -> PlannedRow:
    rates = {name: value for name, value in candidate.items() if name in RATE_SETTINGS}
    options = {name: value for name, value in candidate.items() if name not in RATE_SETTINGS}
    return replace(row, searched_rates=rates, searched_options=options)


def _get_trial_settings(row: PlannedRow, planner: Planner) -> Candidate:
    recipe = planner.build_recipe(row)
    rates = {name: getattr(recipe, name) for name in RATE_SETTINGS if recipe}
    return {**rates, **row.searched_options, **row.matched}


def _propagate_timeout(row: PlannedRow, trials: list[FinishedTrial]) -> PlannedRow:
    """Return `row` marked as timed out if all its `trials` were, as its runs are no shorter."""
    failures = [trial.failure for trial in trials]
    if failures and all(failure and failure.status is Status.TIMEOUT for failure in failures):
        return replace(row, failure=failures[0])
    return row
