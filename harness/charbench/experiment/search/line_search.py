"""The line search of one rate: extend a logarithmic grid until the best value has two worse neighbours."""

import math
from collections.abc import Generator, Mapping, Sequence
from itertools import pairwise

from charbench.contract import Value
from charbench.experiment.settings.presets import round_significant
from charbench.experiment.study import FinishedTrial

Candidate = dict[str, Value]

type Search[Result] = Generator[list[Candidate], list[FinishedTrial], Result]
"""Yields candidates to run in parallel, is sent their trials, and finally returns its result."""

_MAX_LOSS_GAP = 10.0  # nats above the best loss; a failed or diverged trial is clipped to this

# These three are fractions of a loss.
_MIN_GAIN_OVER_UNIGRAM = 0.05
_PLATEAU_TOLERANCE = 0.001
_MIN_RISE = 0.005


def make_log_grid(center: float, ratio: float) -> list[float]:
    """Return `center` times 1, `ratio` and 1 / `ratio`.

    The centre comes first, as it wins a tie and may be the only value that is tried.
    """
    return [round_significant(center * ratio**step) for step in (0, 1, -1)]


def run_line_search(
    name: str,
    initial_values: Sequence[float],
    ratio: float,
    max_trials: int,
    fixed_settings: Mapping[str, Value],
    trials: list[FinishedTrial],
) -> Search[None]:
    """Search the rate `name`, starting with `initial_values`, and append the results to `trials`."""
    pending_values, trial_count = list(initial_values), 0
    while pending_values := pending_values[: max_trials - trial_count]:
        new_trials = yield [{**fixed_settings, name: value} for value in pending_values]
        trials += new_trials
        trial_count += len(new_trials)
        if all(trial.failure for trial in new_trials):  # no other rate fixes a crash or a timeout
            return
        # One value beyond the initial grid is usually enough. After that, try two per round.
        may_have_collapsed = name == "lr" and _may_have_collapsed(trials)
        pending_values = _extend_grid(_map_losses(name, trials), ratio, may_have_collapsed)
        pending_values = pending_values[: 1 if trial_count <= len(initial_values) else 2]


def _map_losses(name: str, trials: Sequence[FinishedTrial]) -> dict[float, float]:
    return {trial.get_rate(name): trial.loss for trial in trials}


def _extend_grid(losses: Mapping[float, float], ratio: float, may_have_collapsed: bool) -> list[float]:
    """Return the next two values on the side where a better one may lie, or none."""
    best = min(losses, key=losses.__getitem__)
    if best == max(losses) and best != min(losses) and math.isfinite(losses[best]):
        return [round_significant(best * ratio**step) for step in (1, 2)]
    if best == min(losses) or math.isinf(losses[best]) or may_have_collapsed:
        return [round_significant(min(losses) / ratio**step) for step in (1, 2)]
    return []


def _may_have_collapsed(trials: Sequence[FinishedTrial]) -> bool:
    """Return True if the best trial may be of a model that has collapsed at a high learning rate.

    Such a model does little better than a unigram, or has the same loss at several rates. Rates near that
    range can be worse still, so a worse neighbour proves nothing. A steady rise towards the lowest rate does.
    """
    best, *others = sorted(trials, key=lambda trial: trial.loss)
    unigram_loss = (best.record and best.record.unigram_loss) or math.inf
    is_suspect = best.loss > (1 - _MIN_GAIN_OVER_UNIGRAM) * unigram_loss or any(
        other.loss < (1 + _PLATEAU_TOLERANCE) * best.loss for other in others
    )
    lowest_lr_losses = [loss for _, loss in sorted(_map_losses("lr", trials).items())[:3]]
    rises_steadily = all(
        math.inf > lower > (1 + _MIN_RISE) * higher for lower, higher in pairwise(lowest_lr_losses)
    )
    return is_suspect and not rises_steadily


def interpolate_minimum(name: str, trials: Sequence[FinishedTrial]) -> float:
    """Return the minimum of the parabola through the best value and its neighbours, on a log scale."""
    losses = _map_losses(name, trials)
    best, values = min(losses, key=losses.__getitem__), sorted(losses)
    best_index = values.index(best)
    if best_index in (0, len(values) - 1) or math.isinf(losses[best]):
        return best
    neighbours = values[best_index - 1], values[best_index + 1]
    step_down, step_up = (abs(math.log(value / best)) for value in neighbours)
    rise_down, rise_up = (min(_MAX_LOSS_GAP, losses[value] - losses[best]) for value in neighbours)
    curvature = rise_down * step_up + rise_up * step_down
    if not curvature:
        return best
    return best * math.exp((rise_down * step_up**2 - rise_up * step_down**2) / (2 * curvature))
