"""The parts of a row's plan that differ between a trained model and a count model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from charbench.contract import Value
from charbench.errors import InputError, make_unknown_name_error
from charbench.experiment.form_policies import FormPolicy
from charbench.experiment.settings.definitions import Experiment
from charbench.experiment.settings.presets import DataSize, get_preset_optimizer, make_recipe
from charbench.experiment.settings.variants import Variant
from charbench.plugins.catalog import EntryIndex, OptimizerEntry
from charbench.schema.budget import Budget
from charbench.schema.recipe import RECIPE_SETTINGS, Recipe
from charbench.schema.table import RatesSource
from charbench.schema.variant import OPTIMIZER_PREFIX, format_value

RATE_SETTINGS = ("lr", "weight_decay")


class LearningPolicy(Protocol):
    """The planner and the searches depend on how a variant learns only through these methods."""

    def select_budgets(self, budgets: Sequence[Budget]) -> Sequence[Budget | None]:
        """Return the budget of each of the variant's rows, given the experiment's `budgets`."""

    def list_searchable_rates(self) -> list[str]:
        """Return the `RATE_SETTINGS` that the variant has and the user has not set."""

    def get_default_lr(self) -> float:
        """Return the optimizer's default learning rate, or NaN if there is no optimizer."""

    def needs_short_search(self) -> bool:
        """Return True if `--tune auto` is to search the learning rate."""

    def build_recipe(self, searched_rates: Mapping[str, Value]) -> Recipe | None:
        """Return the recipe with `searched_rates`, or None if the variant is not trained."""

    def get_rates_source(self, searched_rates: Mapping[str, Value]) -> RatesSource | None:
        """Return the source of the recipe's learning rate, or None if the variant is not trained."""


class CountingPolicy:
    """A count model is fitted once, so it has no budget, no rates and no recipe."""

    def select_budgets(self, budgets: Sequence[Budget]) -> Sequence[None]:
        return [None]

    def list_searchable_rates(self) -> list[str]:
        return []

    def get_default_lr(self) -> float:
        return math.nan

    def needs_short_search(self) -> bool:
        return False

    def build_recipe(self, searched_rates: Mapping[str, Value]) -> None:
        return None

    def get_rates_source(self, searched_rates: Mapping[str, Value]) -> None:
        return None


@dataclass(frozen=True)
class TrainingPolicy:
    """A trained model's recipe comes from the search, the user, its plugin, the preset and the optimizer."""

    variant: Variant
    experiment: Experiment
    optimizers: EntryIndex[OptimizerEntry]
    data_size: DataSize
    form_policy: FormPolicy

    @property
    def _preset(self) -> str:
        return str(self.variant.settings.get("recipe", self.experiment.recipe))

    @property
    def _user_settings(self) -> dict[str, Value]:
        settings = {**self.experiment.recipe_settings, **self.variant.settings}
        return {name: value for name, value in settings.items() if name in RECIPE_SETTINGS}

    @property
    def _optimizer(self) -> OptimizerEntry:
        return self.optimizers[str(self._user_settings.get("optimizer", get_preset_optimizer(self._preset)))]

    @property
    def _plugin_rates(self) -> Mapping[str, float]:
        """A plugin's rates are an advantage over a model without any, so only `--tune 0` uses them."""
        if self.experiment.tune != 0:
            return {}
        return self.variant.model.hints.rates.get(self._optimizer.name, {})

    def select_budgets(self, budgets: Sequence[Budget]) -> Sequence[Budget]:
        return budgets

    def list_searchable_rates(self) -> list[str]:
        return [name for name in RATE_SETTINGS if name not in self._user_settings]

    def get_default_lr(self) -> float:
        return self._optimizer.lr

    def needs_short_search(self) -> bool:
        has_fixed_lr = "lr" in self._user_settings or self._preset == "lecture"
        return self.experiment.tune == "auto" and not has_fixed_lr

    def build_recipe(self, searched_rates: Mapping[str, Value]) -> Recipe:
        recipe = make_recipe(
            self._preset,
            {**self._user_settings, **searched_rates, "optimizer_options": self._parse_optimizer_options()},
            self.data_size,
            default_lr=self._plugin_rates.get("lr", self._optimizer.lr),
            default_decay=self._plugin_rates.get("weight_decay", self._optimizer.weight_decay),
            compute_batch_size=self.form_policy.compute_batch_size,
        )
        if recipe.average and recipe.ema:
            raise InputError(
                f"{self.variant.label}: --average and --ema both choose the weights; leave one out"
            )
        return self.form_policy.complete_recipe(recipe, self.variant)

    def _parse_optimizer_options(self) -> dict[str, Value]:
        optimizer, options = self._optimizer, {}
        for key, value in self.variant.settings.items():
            if (name := key.removeprefix(OPTIMIZER_PREFIX)) != key:
                if name not in optimizer.options:
                    raise make_unknown_name_error(f"option of {optimizer.name}", name, optimizer.options)
                options[name] = optimizer.options[name].parse(key, format_value(value))
        return options

    def get_rates_source(self, searched_rates: Mapping[str, Value]) -> RatesSource:
        if "lr" in self._user_settings:
            return RatesSource.USER
        if "lr" in searched_rates:
            return RatesSource.SEARCH
        if self._preset == "lecture" and self._optimizer.name == get_preset_optimizer("lecture"):
            return RatesSource.RECIPE
        return RatesSource.PLUGIN if "lr" in self._plugin_rates else RatesSource.OPTIMIZER
