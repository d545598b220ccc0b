"""The planner's defaults and input checks that differ between a list of items and a running text."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from charbench.data.corpus import Corpus
from charbench.errors import InputError
from charbench.experiment.settings.presets import DataSize, compute_default_batch_size
from charbench.experiment.settings.variants import Variant
from charbench.schema.data_summary import DataSummary
from charbench.schema.recipe import Recipe

_MIN_ITEM_SAMPLES, _MAX_ITEM_SAMPLES = 100, 2000
_SAMPLED_CHARACTERS = 200_000  # limits the samples of long items, so that sampling takes less than training
_TEXT_SAMPLES = 20
_TEXT_BATCH_SIZE = 2048


class FormPolicy(Protocol):
    """The planner depends on the form of the data only through these methods."""

    def compute_sample_count(self) -> int:
        """Return the default of `--samples`."""

    def compute_batch_size(self, size: DataSize) -> int:
        """Return the default of `--batch-size`."""

    def compute_max_length(self, corpus: Corpus) -> int:
        """Return the length in tokens of a model's longest input."""

    def complete_recipe(self, recipe: Recipe, variant: Variant) -> Recipe:
        """Return `recipe` with its piece length. Raise `InputError` if `pool` or `piece` does not apply."""


@dataclass(frozen=True)
class ItemPolicy:
    data: DataSummary

    def compute_sample_count(self) -> int:
        mean_length = self.data.part_tokens["train"] / self.data.part_items["train"]
        return min(_MAX_ITEM_SAMPLES, max(_MIN_ITEM_SAMPLES, round(_SAMPLED_CHARACTERS / mean_length)))

    def compute_batch_size(self, size: DataSize) -> int:
        return compute_default_batch_size(size)

    def compute_max_length(self, corpus: Corpus) -> int:
        return corpus.make_window(None, None, is_limit=True).length

    def complete_recipe(self, recipe: Recipe, variant: Variant) -> Recipe:
        if recipe.piece:
            raise InputError("--piece is for running text, and the data was read as items; pass --as text")
        return recipe


@dataclass(frozen=True)
class TextPolicy:
    block: int  # in characters

    def compute_sample_count(self) -> int:
        return _TEXT_SAMPLES

    def compute_batch_size(self, size: DataSize) -> int:
        """Return a multiple of `block`, so that every kind of model takes the same number of steps.

        It is larger than for items: the characters of one piece are correlated, so a batch needs several.
        """
        target = min(_TEXT_BATCH_SIZE, 2 ** round(math.log2(size.tokens / 128)))
        return self.block * max(1, round(target / self.block))

    def compute_max_length(self, corpus: Corpus) -> int:
        return corpus.make_window(corpus.to_token_count(self.block), None, is_limit=True).length

    def complete_recipe(self, recipe: Recipe, variant: Variant) -> Recipe:
        if recipe.pool != "none":
            raise InputError("--pool is for lists, and the data is running text; leave the flag out")
        if variant.model.kind.has_context:  # only a sequence model trains on pieces
            return replace(recipe, piece=None)
        for name, max_length in (("block", self.block), ("batch", recipe.batch_size)):
            if recipe.piece and recipe.piece > max_length:
                raise InputError(
                    f"{variant.label}: --piece {recipe.piece} is longer than the {name}, "
                    f"which is {max_length}"
                )
        return replace(recipe, piece=recipe.piece or min(self.block, recipe.batch_size))
