"""Sampling new candidates with Optuna's TPE sampler."""

import warnings
from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from charbench.contract import Range, Value
from charbench.experiment.search.line_search import Candidate
from charbench.experiment.settings.presets import round_significant

_MAX_REPEATS = 30  # duplicate suggestions after which a space counts as exhausted


def suggest_candidates(
    domains: Mapping[str, Range | Sequence[Value]], history: list[tuple[Candidate, float]], count: int
) -> list[Candidate]:
    """Return up to `count` new candidates. `history` has each previous candidate with its loss."""
    space = {name: _to_distribution(domain) for name, domain in domains.items()}
    study = _create_study(seed=len(history))
    for candidate, loss in history:
        clamped = {name: _clamp_to_domain(candidate[name], domain) for name, domain in domains.items()}
        study.add_trial(optuna.trial.create_trial(params=clamped, distributions=space, value=loss))

    previous_candidates, new_candidates = [candidate for candidate, _ in history], list[Candidate]()
    for _ in range(count + _MAX_REPEATS):
        suggestion = study.ask(space).params  # it stays pending, so the next suggestion avoids it
        candidate = {name: _round_value(suggestion[name]) for name in space}
        if candidate not in previous_candidates and candidate not in new_candidates:
            new_candidates.append(candidate)
        if len(new_candidates) == count:
            break
    return new_candidates


def _create_study(seed: int) -> optuna.Study:
    """Create a TPE study, suppressing Optuna's log messages and experimental warnings."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                seed=seed, n_startup_trials=1, multivariate=True, constant_liar=True
            )
            return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _to_distribution(domain: Range | Sequence[Value]) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution(domain)
    if isinstance(domain.low, int) and isinstance(domain.high, int):
        return IntDistribution(domain.low, domain.high, log=domain.log)
    return FloatDistribution(domain.low, domain.high, log=domain.log)


def _clamp_to_domain(value: Value, domain: Range | Sequence[Value]) -> Value:
    """Return `value` if it is in `domain`, else a substitute. An option's default may be outside it."""
    if not isinstance(domain, Range):
        return value if value in domain else domain[0]
    return min(max(value, domain.low), domain.high) if isinstance(value, int | float) else domain.low


def _round_value(value: Value) -> Value:
    return round_significant(value) if isinstance(value, float) else value
