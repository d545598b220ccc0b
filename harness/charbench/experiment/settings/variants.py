"""Expanding `MODEL:option=a,b` into variants."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from charbench import limits
from charbench.contract import Value
from charbench.errors import InputError, make_unknown_name_error
from charbench.experiment.settings.conversion import convert_setting
from charbench.experiment.settings.definitions import RUN_SETTINGS, Experiment
from charbench.plugins.catalog import Catalog, ModelEntry
from charbench.plugins.options import Option
from charbench.schema.recipe import RECIPE_SETTINGS
from charbench.schema.variant import OPTIMIZER_PREFIX, Assignment, format_variant, parse_variant

_RECIPE_KEYS = ("recipe", *RECIPE_SETTINGS, *RUN_SETTINGS)
_COUNT_MODEL_KEYS = ("tokenizer", "threads")
_UNTYPED_OPTION = Option(("int", "float", "str"))  # each row's optimizer checks its own options


@dataclass(frozen=True)
class Variant:
    """A model with the options and settings that were written after its name."""

    model: ModelEntry
    overrides: Mapping[str, Value] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return format_variant(self.model.name, self.overrides)

    @property
    def options(self) -> dict[str, Value]:
        """All options of the model, each at its default unless it is overridden."""
        model_options = self.model.options
        defaults = {name: option.default for name, option in model_options.items() if not option.required}
        return defaults | {name: value for name, value in self.overrides.items() if name in model_options}

    @property
    def settings(self) -> dict[str, Value]:
        """The overrides for the recipe and the run. A model option of the same name takes precedence."""
        return {name: value for name, value in self.overrides.items() if name not in self.model.options}

    def get_run_setting(self, name: str, experiment: Experiment) -> Any:
        """Return the variant's override of `name`, one of `RUN_SETTINGS`, or else the experiment's value."""
        return self.settings.get(name, experiment.get_setting(name))

    @property
    def canonical_label(self) -> str:
        """A label that is the same for all spellings of this variant."""
        return format_variant(self.model.name, dict(sorted((self.options | self.settings).items())))

    def is_equivalent(self, other: Variant) -> bool:
        return self.canonical_label == other.canonical_label

    def add_overrides(self, overrides: Mapping[str, Value]) -> Variant:
        return Variant(self.model, {**self.overrides, **overrides})


def choose_variants(texts: tuple[str, ...], include_all: bool, catalog: Catalog) -> list[Variant]:
    """Return the distinct variants of `texts`. `include_all` adds each model that they do not name."""
    variants = [variant for text in texts for variant in expand_variants(text, catalog)]
    named_models = {variant.model.name for variant in variants}
    if include_all:
        variants += [
            Variant(catalog.models[name]) for name in catalog.models.list_names() if name not in named_models
        ]
    unique: dict[str, Variant] = {}
    for variant in variants:
        unique.setdefault(variant.canonical_label, variant)
    return list(unique.values())


def expand_variants(text: str, catalog: Catalog) -> list[Variant]:
    """Return one variant for each combination of the values in `text`."""
    name, assignments = parse_variant(text)
    try:
        model = catalog.models[name]
    except InputError as error:  # the model may be in a plugin that failed to load
        raise InputError("; ".join([str(error), *catalog.problems])) from None
    try:
        grid = _parse_grid(model, assignments)
    except InputError as error:
        raise InputError(f"{text}: {error}") from None
    return [Variant(model, dict(zip(grid, values, strict=True))) for values in product(*grid.values())]


def _parse_grid(model: ModelEntry, assignments: list[Assignment]) -> dict[str, list[Value]]:
    grid: dict[str, list[Value]] = {}
    for assignment in assignments:
        key = assignment.name
        _require_known_option(model, key)
        if assignment.text is None or key in grid:
            raise InputError(f"write {key} once, as {key}=VALUE or {key}=A,B")
        if re.search(r",\s*[\w-]+=", assignment.text):
            raise InputError("separate options with colons; commas separate the values of one option")
        option = _UNTYPED_OPTION if key.startswith(OPTIMIZER_PREFIX) else model.options.get(key)
        parse = option.parse if option else convert_setting
        grid[key] = [parse(key, value.strip()) for value in assignment.text.split(",")]
    for key, option in model.options.items():
        if option.required and key not in grid:
            raise InputError(f"its option {key} has no default; write {model.name}:{key}=VALUE")
    if math.prod(map(len, grid.values())) > limits.MAX_ROWS:
        raise InputError(f"this grid has more than the limit of {limits.MAX_ROWS:,} variants")
    return grid


def _require_known_option(model: ModelEntry, key: str) -> None:
    recipe_keys = _RECIPE_KEYS if model.kind.is_trained else _COUNT_MODEL_KEYS
    setting = "optimizer" if key.startswith(OPTIMIZER_PREFIX) else key
    if key in model.options or setting in recipe_keys:
        return
    if setting in _RECIPE_KEYS:
        raise InputError(f"{model.name} is a count model and is not trained, so it has no {key}")
    raise make_unknown_name_error("option", key, [*model.options, *recipe_keys])
