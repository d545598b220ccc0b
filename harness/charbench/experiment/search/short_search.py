"""The search of `--tune auto`: a line search of the learning rate, with short trials."""

import math

from charbench.experiment.search.line_search import (
    Candidate,
    Search,
    interpolate_minimum,
    make_log_grid,
    run_line_search,
)
from charbench.experiment.settings.presets import round_significant
from charbench.experiment.study import FinishedTrial

_CENTER_LR_FACTOR = 3  # times the optimizer's default, as short trials do best at high learning rates
_LR_RATIO = 2
_GRID_ORIGIN = 0.03  # all searches use one grid, so an optimizer's default only decides where they start
_MAX_TRIALS = 12
_LENGTH_EXPONENT = 0.25  # a run that is n times as long does best at a rate that is n^0.25 times lower


def run_short_search(default_lr: float, is_shared: bool = False) -> Search[Candidate]:
    """Return the best learning rate of the short trials, scaled down for the length of the full run.

    A rate that `is_shared` by all budgets is not scaled, as it also serves those shorter than the trials.
    """
    trials: list[FinishedTrial] = []
    center_index = round(math.log(_CENTER_LR_FACTOR * default_lr / _GRID_ORIGIN, _LR_RATIO))
    initial_values = make_log_grid(_GRID_ORIGIN * _LR_RATIO**center_index, _LR_RATIO)
    yield from run_line_search("lr", initial_values, _LR_RATIO, _MAX_TRIALS, {}, trials)
    fractions = [trial.record.share for trial in trials if trial.record and math.isfinite(trial.loss)]
    if not fractions:
        return {}  # the row's runs will fail in the same way, and their checks report the cause
    scale = 1.0 if is_shared else fractions[0] ** _LENGTH_EXPONENT
    return {"lr": round_significant(interpolate_minimum("lr", trials) * scale)}
