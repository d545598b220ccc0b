"""Planning an experiment's rows and each row's runs. This module starts no worker and writes nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from charbench import limits, machine
from charbench.contract import Value
from charbench.data.corpus import Corpus
from charbench.errors import InputError, make_unknown_name_error
from charbench.experiment.dataset import make_form_policy
from charbench.experiment.form_policies import FormPolicy
from charbench.experiment.learning_policies import CountingPolicy, LearningPolicy, TrainingPolicy
from charbench.experiment.settings.definitions import RUN_SETTINGS, Experiment
from charbench.experiment.settings.presets import DataSize, get_preset_budget, get_preset_pool
from charbench.experiment.settings.variants import Variant, choose_variants, expand_variants
from charbench.plugins.catalog import Catalog, Entry
from charbench.plugins.sources import PluginSource
from charbench.schema.budget import Budget
from charbench.schema.data_summary import DataSummary
from charbench.schema.recipe import BUILT_IN_SCHEDULES, Recipe
from charbench.schema.record import RunRecord
from charbench.schema.spec import Failure, RunSpec, TrainSpec, TrialKind
from charbench.schema.table import RatesSource
from charbench.text import format_count

TRIAL_SEED = limits.MAX_RUNS  # no table has this many seeds, so runs never share a seed with trials


@dataclass(frozen=True)
class PlannedRow:
    variant: Variant  # as the user wrote it
    device: str
    budget: Budget | None  # None for a count model
    size: int | None = None  # the parameter count to match; None for a model without a width
    matched: Mapping[str, Value] = field(default_factory=dict)  # the width option that gives `size`
    searched_options: Mapping[str, Value] = field(default_factory=dict)
    searched_rates: Mapping[str, Value] = field(default_factory=dict)
    engine: str | None = None  # replaces `auto` where rows must share an engine
    failure: Failure | None = None  # set before any run if size matching failed or every trial timed out

    @property
    def final_variant(self) -> Variant:
        return self.variant.add_overrides({**self.searched_options, **self.matched})


@dataclass(frozen=True)
class PlannedWork:
    """A planned trial, run, or training step of a run."""

    label: str
    spec: TrainSpec
    sources: Mapping[str, PluginSource]  # keyed like `spec.code`
    failure: Failure | None = None  # the row's failure; if set, nothing is executed


@dataclass(frozen=True)
class PlannedRun(PlannedWork):
    spec: RunSpec

    @property
    def training(self) -> PlannedWork:
        return PlannedWork(self.label, self.spec.train_spec, self.sources, self.failure)


def find_default_budget(experiment: Experiment, size: DataSize) -> Budget:
    pool = experiment.recipe_settings.get("pool", get_preset_pool(experiment.recipe, size))
    return get_preset_budget(experiment.recipe, size, is_pooled=pool != "none")


@dataclass(frozen=True)
class Planner:
    experiment: Experiment
    catalog: Catalog
    data: DataSummary
    data_size: DataSize
    corpora: Mapping[str, Corpus] = field(default_factory=dict)  # by tokenizer; needed by `plan_run`
    initial_runs: Mapping[str, RunRecord] = field(default_factory=dict)  # those of --init, by id

    @property
    def budgets(self) -> list[Budget]:
        budgets = list(dict.fromkeys(map(Budget.parse, self.experiment.budget)))
        return budgets or [find_default_budget(self.experiment, self.data_size)]

    @property
    def _form_policy(self) -> FormPolicy:
        return make_form_policy(self.data)

    def plan_rows(self) -> list[PlannedRow]:
        """Return the rows. Raise `InputError` for an unknown or ambiguous name, or too many rows or runs."""
        experiment = self.experiment
        variants = choose_variants(experiment.models, experiment.all, self.catalog)
        if (baseline := self._parse_baseline()) and not any(map(baseline.is_equivalent, variants)):
            variants.insert(0, baseline)
        planned = (row for variant in variants for row in self._plan_variant_rows(variant))
        rows = list(islice(planned, limits.MAX_ROWS + 1))
        if len(rows) > limits.MAX_ROWS:
            raise InputError(
                f"the variants, sizes, budgets and devices give more than the limit of {limits.MAX_ROWS:,} "
                "rows for one command; split it into several"
            )
        run_count = len(rows) * (experiment.seed_counts[-1] + experiment.full_trials)
        if run_count > limits.MAX_RUNS:
            raise InputError(
                f"the rows need {run_count:,} runs, and the limit for one command is {limits.MAX_RUNS:,}; "
                "lower --seeds or --tune"
            )
        # This raises for an unknown optimizer, or an invalid pool or piece.
        recipes = list(map(self.build_recipe, rows))
        schedules = [*BUILT_IN_SCHEDULES, *self.catalog.schedules.list_names()]
        for recipe in filter(None, recipes):
            if recipe.schedule not in schedules:
                raise make_unknown_name_error("--schedule", recipe.schedule, schedules)
        has_cooldown = any("cooldown" in {*row.variant.settings, *experiment.recipe_settings} for row in rows)
        if has_cooldown and not any(recipe and recipe.is_wsd for recipe in recipes):
            raise InputError("--cooldown is for the schedule wsd, which no row has; pass --schedule wsd")
        for row in rows:
            self._require_cores(row.variant)
        return rows

    def find_baseline(self, rows: list[PlannedRow]) -> str | None:
        """Return the label of the variant among `rows` that `--baseline` names, or None without that flag."""
        if not (baseline := self._parse_baseline()):
            return None
        if len(rows) < 2:
            raise InputError(f"--baseline needs another row to compare with {baseline.label}; name a model")
        return next(row.variant.label for row in rows if baseline.is_equivalent(row.variant))

    def _parse_baseline(self) -> Variant | None:
        if (text := self.experiment.baseline) is None:
            return None
        try:
            baseline, *others = expand_variants(text, self.catalog)
        except InputError as error:
            raise InputError(f"--baseline: {error}") from None
        if others:
            raise InputError(f"--baseline {text} is {1 + len(others)} variants; give each option one value")
        return baseline

    def _require_cores(self, variant: Variant) -> None:
        threads = variant.get_run_setting("threads", self.experiment)
        core_count = len(machine.list_usable_cores())
        if threads > core_count and not self.experiment.scheduler:
            raise InputError(
                f"--threads {threads} is more than the {format_count(core_count, 'core')} of this machine"
            )

    def _plan_variant_rows(self, variant: Variant) -> Iterator[PlannedRow]:
        width, sizes = variant.model.hints.width, self.experiment.sizes
        if sizes and width in variant.overrides:
            raise InputError(f"{variant.label}: --match-params sets {width}; leave one out")
        for size in sizes if sizes and width else [None]:
            for budget in self.make_learning_policy(variant).select_budgets(self.budgets):
                for device in self.experiment.device:
                    yield PlannedRow(variant, device, budget, size)

    def make_learning_policy(self, variant: Variant) -> LearningPolicy:
        if not variant.model.kind.is_trained:
            return CountingPolicy()
        optimizers = self.catalog.optimizers
        return TrainingPolicy(variant, self.experiment, optimizers, self.data_size, self._form_policy)

    def build_recipe(self, row: PlannedRow) -> Recipe | None:
        return self.make_learning_policy(row.variant).build_recipe(row.searched_rates)

    def get_rates_source(self, row: PlannedRow) -> RatesSource | None:
        return self.make_learning_policy(row.variant).get_rates_source(row.searched_rates)

    def plan_trial(self, row: PlannedRow) -> PlannedRun:
        run = self.plan_run(row, TRIAL_SEED)
        kind = TrialKind.FULL if self.experiment.full_trials else TrialKind.SHORT
        budget = self._choose_shared_trial_budget(run.spec) if run.spec.can_branch else run.spec.budget
        return replace(
            run, spec=replace(run.spec, budget=budget, samples=0, block=None, stride=None, trial=kind)
        )

    def _choose_shared_trial_budget(self, spec: RunSpec) -> Budget:
        """Return one budget for the trials of all budgets, which can share steps only at equal rates.

        That of the short search is also the same in a later command with a larger budget.
        """
        assert spec.budget
        if not self.experiment.full_trials:
            return find_default_budget(self.experiment, self.data_size)
        unit = spec.budget.unit
        return max(
            (budget for budget in self.budgets if budget.unit is unit), key=lambda budget: budget.amount
        )

    def plan_run(self, row: PlannedRow, seed: int) -> PlannedRun:
        variant, recipe = row.final_variant, self.build_recipe(row)
        plugins: dict[str, Entry] = {"model": variant.model}
        if recipe:
            plugins["optimizer"] = self.catalog.optimizers[recipe.optimizer]
            if recipe.schedule not in BUILT_IN_SCHEDULES:
                plugins["schedule"] = self.catalog.schedules[recipe.schedule]
        tokenizer, threads, precision = (
            variant.get_run_setting(name, self.experiment) for name in RUN_SETTINGS
        )
        corpus, sample_count = self.corpora[tokenizer], self.experiment.samples
        spec = RunSpec(
            model=variant.model.name,
            kind=variant.model.kind,
            options=variant.options,
            code={role: entry.fingerprint for role, entry in plugins.items()},
            data=corpus.digest,
            recipe=recipe,
            budget=row.budget,
            seed=seed,
            samples=self._form_policy.compute_sample_count() if sample_count is None else sample_count,
            device=row.device,
            engine=(row.engine or self.experiment.engine) if recipe else "eager",
            threads=threads,
            tokenizer=tokenizer,
            precision=precision if recipe else "float32",
            max_length=self._compute_max_length(corpus, recipe) if variant.model.takes_max_length else None,
            block=self.data.block,
            stride=self.data.stride,
        )
        sources = {role: entry.source for role, entry in plugins.items()}
        return PlannedRun(variant.label, spec, sources, row.failure)

    def _compute_max_length(self, corpus: Corpus, recipe: Recipe | None) -> int | None:
        """Return the factory's `max_length`. For a list, initial weights fix it."""
        if recipe and recipe.init and not self.data.block:
            return self.initial_runs[recipe.init].spec.max_length
        return self._form_policy.compute_max_length(corpus)
