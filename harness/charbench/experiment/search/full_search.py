"""The search of `--tune N`: the same number of full-length trials for every row, scored on val.

The most important settings come first. The learning rate gets a line search on a grid that is the same for
every model. Then the model's options are sampled from their domains, and the weight decay gets a line search.
Any remaining trials go to Optuna, which varies all of these together.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

lazy from scipy.stats import qmc

from charbench.contract import Range, Value
from charbench.experiment.learning_policies import RATE_SETTINGS
from charbench.experiment.plan import PlannedRow, Planner
from charbench.experiment.search.line_search import (
    Candidate,
    Search,
    interpolate_minimum,
    make_log_grid,
    run_line_search,
)
from charbench.experiment.settings.presets import round_significant
from charbench.experiment.study import FinishedTrial
lazy from charbench.experiment.search.suggestions import suggest_candidates

SearchDomain = Range | Sequence[Value]

_CENTER_LR_FACTOR, _LR_RATIO = 2, 4  # the first rates are 2, 8 and 0.5 times the optimizer's default
_DECAY_RATIO, _MAX_DECAY_TRIALS = 3, 4
_FALLBACK_DECAY_RANGE = Range(1e-5, 1e-2, log=True)  # for an optimizer with `decay_rule=False`
_BOUNDARY_FRACTION = 0.1  # a best value in this outer fraction of a rate's range extends the range
_RANGE_EXPANSION = 3  # by this factor
_TRIALS_PER_ROUND = 3  # of Optuna's trials; fixed, so that its choices do not depend on --jobs


@dataclass(frozen=True)
class SearchSpace:
    """The settings that a row's trials may vary, which are those that the user has not set."""

    rates: list[str]
    default_lr: float  # the optimizer's, and so the same for every model
    options: dict[str, SearchDomain]
    defaults: Candidate  # the default values of `options`


def build_search_space(row: PlannedRow, planner: Planner) -> SearchSpace:
    variant = row.final_variant
    options = {
        name: domain
        for name, domain in variant.model.hints.search.items()
        if name not in RATE_SETTINGS and name not in variant.overrides
    }
    defaults = {name: variant.options[name] for name in options}
    policy = planner.make_learning_policy(variant)
    return SearchSpace(policy.list_searchable_rates(), policy.get_default_lr(), options, defaults)


def run_full_search(space: SearchSpace, count: int) -> Search[Candidate]:
    """Return the settings of the best of `count` trials, or of fewer if `space` has fewer points."""
    if not space.rates and not space.options:
        return {}
    trials: list[FinishedTrial] = []
    if "lr" in space.rates:
        yield from _search_lr(space, min(count, max(3, count // 2)) if space.options else count, trials)
    if len(trials) < count:
        yield from _search_options(space, count - len(trials), trials)
    if len(trials) < count and "weight_decay" in space.rates:
        yield from _search_decay(space, count - len(trials), trials)
    while len(trials) < count and math.isfinite(_find_best_trial(trials).loss):
        domains = {name: _compute_rate_range(name, trials) for name in space.rates} | space.options
        history = [(_extract_candidate(space, trial), trial.loss) for trial in trials]
        if not (
            candidates := suggest_candidates(domains, history, min(_TRIALS_PER_ROUND, count - len(trials)))
        ):
            break
        trials += yield candidates
    return _extract_candidate(space, _find_best_trial(trials))


def _find_best_trial(trials: list[FinishedTrial]) -> FinishedTrial:
    return min(trials, key=lambda trial: trial.loss)


def _extract_candidate(space: SearchSpace, trial: FinishedTrial) -> Candidate:
    return {name: trial.settings[name] for name in (*space.rates, *space.options)}


def _search_lr(space: SearchSpace, max_trials: int, trials: list[FinishedTrial]) -> Search[None]:
    initial_values = make_log_grid(_CENTER_LR_FACTOR * space.default_lr, _LR_RATIO)
    yield from run_line_search("lr", initial_values, _LR_RATIO, max_trials, space.defaults, trials)
    interpolated_lr = round_significant(interpolate_minimum("lr", trials))
    if len(trials) < max_trials and interpolated_lr not in [trial.get_rate("lr") for trial in trials]:
        trials += yield [{**space.defaults, "lr": interpolated_lr}]


def _search_options(space: SearchSpace, count: int, trials: list[FinishedTrial]) -> Search[None]:
    """Try every combination if `count` allows, else a Latin hypercube with about half of the trials."""
    if trials:
        best = _extract_candidate(space, _find_best_trial(trials))
        rates, candidates = {name: best[name] for name in space.rates}, []
    else:
        rates, candidates = {}, [space.defaults]
    values = [_enumerate_values(domain) for domain in space.options.values()]
    remaining_count = count - len(candidates)
    if all(values) and math.prod(map(len, values)) <= remaining_count + 1:  # usually one is the defaults
        points = list(product(*values))
    else:
        points = _sample_latin_hypercube(
            list(space.options.values()), min(remaining_count, max(3, remaining_count // 2))
        )
    for point in points:
        candidate = dict(zip(space.options, point, strict=True))
        if candidate != space.defaults and candidate not in candidates:
            candidates.append(candidate)
    if candidates:
        trials += yield [rates | candidate for candidate in candidates[:count]]


def _enumerate_values(domain: SearchDomain) -> Sequence[Value]:
    """Return all values of `domain`, or none for a range of floats."""
    if not isinstance(domain, Range):
        return domain
    return (
        range(domain.low, domain.high + 1)
        if isinstance(domain.low, int) and isinstance(domain.high, int)
        else ()
    )


def _sample_latin_hypercube(domains: list[SearchDomain], count: int) -> list[tuple[Value, ...]]:
    """Return `count` points that take the centres of `count` equal intervals of each domain, once each."""
    unit_points = qmc.LatinHypercube(len(domains), scramble=False, rng=0).random(count).tolist()
    return [tuple(map(_interpolate_value, domains, point, strict=True)) for point in unit_points]


def _interpolate_value(domain: SearchDomain, fraction: float) -> Value:
    if not isinstance(domain, Range):
        return domain[int(fraction * len(domain))]
    low, high = domain.low, domain.high
    value = low * (high / low) ** fraction if domain.log else low + (high - low) * fraction
    return round(value) if _enumerate_values(domain) else min(max(round_significant(value), low), high)


def _search_decay(space: SearchSpace, count: int, trials: list[FinishedTrial]) -> Search[None]:
    best = _find_best_trial(trials)
    if math.isinf(best.loss) or not best.get_rate("weight_decay"):
        return
    decay_trials = [best]
    neighbours = make_log_grid(best.get_rate("weight_decay"), _DECAY_RATIO)[1:]
    max_trials = min(count, _MAX_DECAY_TRIALS)
    yield from run_line_search(
        "weight_decay", neighbours, _DECAY_RATIO, max_trials, _extract_candidate(space, best), decay_trials
    )
    trials += decay_trials[1:]


def _compute_rate_range(name: str, trials: list[FinishedTrial]) -> Range:
    """Return the range of the values tried so far, extended at an end that the best value is near."""
    values = [trial.get_rate(name) for trial in trials if trial.get_rate(name)]
    best_value = _find_best_trial(trials).get_rate(name)
    if not best_value:
        return _FALLBACK_DECAY_RANGE
    low, high = min(values), max(values)
    boundary_ratio = (high / low) ** _BOUNDARY_FRACTION
    return Range(
        low / _RANGE_EXPANSION if best_value <= low * boundary_ratio else low,
        high * _RANGE_EXPANSION if best_value >= high / boundary_ratio else high,
        log=True,
    )
