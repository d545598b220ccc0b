"""The default budget and recipe of a row, for the settings that the user does not set."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from charbench.schema.budget import Budget, BudgetUnit
from charbench.schema.recipe import Recipe

DEFAULT_OPTIMIZER = "muon"

_MAX_EPOCHS, _MIN_EPOCHS = 12, 3
_TOKENS_FOR_MAX_EPOCHS = 100_000
_REFERENCE_VOCAB_SIZE = 128  # a larger vocabulary has more weights to learn, so the data counts as smaller
_MAX_TOKENS = 6e6
_MIN_REPEATED_PREFIXES = 0.45  # a fraction; below it, pooling would save under a fifth of the epochs
_MAX_POOLED_VOCAB_SIZE = 512  # a pooled target has an entry for every token
_MAX_POOLING_SAVING = 0.5  # a fraction of the epochs
_TOKENS_FOR_MIN_DECAY = 150_000
_MIN_EFFECTIVE_FRACTION = 0.8  # if this fraction of train is effective data, all of it counts
_DECAY_PER_PASS = 0.45  # the sum of lr * weight_decay over the steps of one pass
_MIN_DECAY_LR = 0.0025  # a lower rate gets the decay of this one, so that decay does not outrun learning
_MAX_STEPS_PER_EPOCH = 2000  # so that a large file, which is read once at most, still gets some decay
_POOLING_DECAY_FACTOR = 0.8  # the relative increase of the decay if all prefixes are repeats
_MAX_DECAY_PER_STEP = 0.02  # the maximum of lr * weight_decay


@dataclass(frozen=True)
class DataSize:
    """The statistics of the training data that the defaults depend on."""

    tokens: int  # characters in train, repeats included
    distinct_tokens: int  # counting each distinct item once
    expected_repeats: float = 0.0  # the fraction of held-out items that train is expected to have too
    repeated_prefixes: float = 0.0  # a fraction of train; the higher it is, the more pooled targets help
    vocab_size: int = 0

    @property
    def effective_tokens(self) -> int:
        """The token count with repeats weighted by `expected_repeats`, as they teach nothing of new items."""
        repeated_tokens = self.tokens - self.distinct_tokens
        effective = round(self.distinct_tokens + self.expected_repeats * repeated_tokens)
        return self.tokens if effective >= _MIN_EFFECTIVE_FRACTION * self.tokens else effective

    @property
    def scarcity(self) -> float:
        """A factor from 1, for data that is large enough, to 100 for very small data."""
        return min(100, max(1, _TOKENS_FOR_MIN_DECAY / self.effective_tokens))


def get_preset_pool(preset: str, size: DataSize) -> str:
    """Return "prefix" if pooled targets help, else "none".

    Small data is never pooled: it trains in seconds, and the noise of single targets limits overfitting.
    """
    is_beneficial = (
        size.repeated_prefixes >= _MIN_REPEATED_PREFIXES and size.vocab_size <= _MAX_POOLED_VOCAB_SIZE
    )
    is_large = size.effective_tokens >= _TOKENS_FOR_MAX_EPOCHS
    return "prefix" if preset != "lecture" and is_beneficial and is_large else "none"


def get_preset_optimizer(preset: str) -> str:
    return "sgd" if preset == "lecture" else DEFAULT_OPTIMIZER


def get_preset_budget(preset: str, size: DataSize, is_pooled: bool = False) -> Budget:
    """Return the default budget: fewer epochs for small data, which overfits, and at most `_MAX_TOKENS`."""
    if preset == "lecture":
        return Budget(200_000.0, BudgetUnit.STEPS)
    tokens = size.effective_tokens
    tokens_for_max_epochs = _TOKENS_FOR_MAX_EPOCHS * max(1, size.vocab_size / _REFERENCE_VOCAB_SIZE)
    unpooled_epochs = _MAX_EPOCHS * min(1, tokens / tokens_for_max_epochs) ** 0.4
    saved_fraction = min(_MAX_POOLING_SAVING, size.repeated_prefixes**2) if is_pooled else 0
    epochs = max(_MIN_EPOCHS, round(unpooled_epochs * (1 - saved_fraction)))
    if epochs * tokens > _MAX_TOKENS:
        return Budget(_MAX_TOKENS, BudgetUnit.TOKENS)
    if tokens < size.tokens:
        return Budget(round_significant(epochs * tokens), BudgetUnit.TOKENS)
    return Budget(float(epochs), BudgetUnit.EPOCHS)


def compute_default_batch_size(size: DataSize) -> int:
    """Return a power of two in [16, 512]. A small dataset needs small batches to get enough steps."""
    return 2 ** min(9, max(4, round(math.log2(size.effective_tokens / 128))))


def make_recipe(
    preset: str,
    overrides: Mapping[str, Any],
    size: DataSize,
    default_lr: float,
    default_decay: float | None,
    compute_batch_size: Callable[[DataSize], int] = compute_default_batch_size,
) -> Recipe:
    """Return the recipe in which `overrides` take precedence over the preset, and that over the defaults.

    A `default_decay` of None selects `compute_weight_decay`. The lecture preset has no weight decay.
    """
    settings: dict[str, Any] = {
        "optimizer": get_preset_optimizer(preset),
        "pool": get_preset_pool(preset, size),
        "lr": default_lr,
        "weight_decay": 0.0,
    }
    if preset == "lecture":
        settings |= {
            "batch_size": 32,
            "schedule": "step",
            "head_scale": 1.0 if overrides.get("init") else 0.1,
        }
        if overrides.get("optimizer", "sgd") == "sgd":
            settings["lr"] = 0.1
        return Recipe(**settings | dict(overrides))

    settings |= {"batch_size": compute_batch_size(size), "schedule": "linear"}
    recipe = Recipe(**settings | dict(overrides))
    if "weight_decay" in overrides:
        return recipe
    if default_decay is None:
        return replace(recipe, weight_decay=compute_weight_decay(recipe, size))
    return replace(recipe, weight_decay=round_significant(default_decay * size.scarcity**0.5))


def compute_weight_decay(recipe: Recipe, size: DataSize) -> float:
    """Return the weight decay that shrinks the weights by a fixed fraction per pass, for any optimizer.

    A step shrinks them by `lr * weight_decay`. The fraction is larger for a small file.
    """
    steps_per_epoch = min(_MAX_STEPS_PER_EPOCH, max(1, size.effective_tokens / recipe.batch_size))
    decay_per_step = _DECAY_PER_PASS / steps_per_epoch * size.scarcity**0.2
    if recipe.pool != "none":  # pooling removes noise that had regularized the model
        decay_per_step *= 1 + _POOLING_DECAY_FACTOR * size.repeated_prefixes
    return round_significant(min(decay_per_step, _MAX_DECAY_PER_STEP) / max(recipe.lr, _MIN_DECAY_LR))


def round_significant(number: float) -> float:
    """Round `number` to three significant digits, so that a table shows exactly the value used."""
    return float(f"{number:.3g}")
