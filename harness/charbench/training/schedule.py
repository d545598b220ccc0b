"""The schedules of the learning rate, the weight decay and the weight average."""

import math
from numbers import Real

import numpy as np

from charbench.contract import SchedulePlugin
from charbench.data.arrays import Floats
from charbench.errors import ModelError
from charbench.schema.recipe import Recipe

_MAX_WARMUP_FRACTION = 0.99  # a warm-up in steps may be longer than the budget


def compute_learning_rates(
    recipe: Recipe, progress: Floats, steps: Floats, plugin: SchedulePlugin | None = None
) -> Floats:
    """Return the learning rate at each point, given as a fraction of the budget and as a number of steps."""
    warmup: Floats | float
    if recipe.warmup_steps is None:
        warmup = float(recipe.warmup or 0)
        rising = progress / warmup
    else:
        warmup = np.minimum(recipe.warmup_steps * progress / steps, _MAX_WARMUP_FRACTION)
        rising = steps / recipe.warmup_steps if recipe.warmup_steps else np.ones(len(steps))
    if plugin:
        return (
            recipe.lr * np.minimum(rising, 1) * [_call_plugin(plugin, point) for point in progress.tolist()]
        )
    if recipe.schedule == "linear":
        falling = (1 - progress) / (1 - warmup)
    elif recipe.schedule == "cosine":
        falling = 0.55 + 0.45 * np.cos(np.pi * np.clip((progress - warmup) / (1 - warmup), 0, 1))
    elif recipe.schedule == "step":
        falling = np.where(progress >= 0.75, 0.1, 1.0)
    else:
        falling = (1 - progress) / recipe.cooldown if recipe.cooldown else np.ones(len(progress))
    return recipe.lr * np.clip(np.minimum(rising, falling), 0, 1)


def _call_plugin(plugin: SchedulePlugin, progress: float) -> float:
    factor = plugin.factor(min(progress, 1.0))  # the last step of a budget in seconds may overshoot
    if not isinstance(factor, Real) or not 0 <= float(factor) < math.inf:
        raise ModelError(
            f"the schedule {plugin.name} gave {factor!r} at {progress:g}; expected a number of at least 0"
        )
    return float(factor)


class Schedule:
    """Computes the three rates of each step. The steps of one run must be requested in order."""

    def __init__(self, recipe: Recipe, plugin: SchedulePlugin | None = None) -> None:
        self._recipe, self._plugin = recipe, plugin
        self._steps_averaged = 0

    def advance(self, progress: Floats, steps: Floats) -> Floats:
        """Return (steps, 3): the learning rate, the weight decay, and the weight in the running average."""
        recipe = self._recipe
        steps_averaged = self._steps_averaged + np.cumsum(
            progress > (0 if recipe.ema else 1 - recipe.average)
        )
        self._steps_averaged = int(steps_averaged[-1])
        weight_decays = np.full(len(progress), recipe.weight_decay)
        counts = np.maximum(steps_averaged, 1)
        # The exponential average is normalized, so that the initial weights have no part in it.
        average_weights = (1 - recipe.ema) / (1 - recipe.ema**counts) if recipe.ema else 1 / counts
        return np.stack(
            [compute_learning_rates(recipe, progress, steps, self._plugin), weight_decays, average_weights],
            axis=1,
        )

    def state_dict(self) -> dict[str, int]:
        return {"steps_averaged": self._steps_averaged}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._steps_averaged = state["steps_averaged"]
