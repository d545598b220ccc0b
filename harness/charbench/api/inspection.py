"""Inspection of plugins and models without a full training."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from charbench.api.running import AnyModel, parse_arguments
from charbench.data.corpus import Corpus
from charbench.errors import InputError
from charbench.executors.interface import Reply, map_in_parallel, unwrap_reply
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import Check, CountCosts, Describe, VerifyCheck
from charbench.experiment.discovery import discover_plugins, get_plugin_timeout
from charbench.experiment.inputs import load_inputs, tokenize_corpora
from charbench.experiment.settings.definitions import Experiment
from charbench.experiment.settings.presets import DEFAULT_OPTIMIZER
from charbench.experiment.settings.variants import Variant, choose_variants
from charbench.plugins.catalog import Catalog
from charbench.plugins.sources import find_sources
from charbench.schema.findings import Description, Findings, UnverifiedCheck
from charbench.schema.spec import Failure
from charbench.schema.variant import format_variant
from charbench.storage.store import Store


def list_plugins(plugin: Iterable[str] = ()) -> Catalog:
    sources = find_sources(plugin)
    with closing(LocalExecutor()) as local:
        return discover_plugins(local, sources)


def check(*models: AnyModel, **settings: Any) -> list[Findings]:
    """Check `models`, or all models if none is given, for bugs that give a plausible but wrong loss.

    `settings` are `plugin`, `device`, `timeout`, and those that select the data, as for `run`.
    """
    replies, problems = _inspect_each(_Inspector.check, models, settings)
    findings = []
    for label, reply in replies:
        if isinstance(reply, Failure):
            findings.append(Findings(label, failures=(f"{label}: {reply.message}",)))
        else:
            warnings = tuple(f"{label}: {warning}" for warning in reply.value.warnings)
            findings.append(Findings(label, warnings=warnings))
    if not models:  # a plugin that could not be loaded may have had a model
        findings += [Findings("(plugin)", failures=(problem,)) for problem in problems]
    return findings


def describe(model: AnyModel, **settings: Any) -> Description:
    """Return the layers, receptive field and FLOPs of `model`. `settings` are as for `check`.

    `model` may also be the id of a run in the directory `out`, which is then described on its own data.
    """
    store = Store(settings.get("out", "results"))
    stored_data = None
    if isinstance(model, str) and store.has_run(model):
        spec = store.load_run(model).spec
        stored_data = store.load_corpus(spec.data), spec.block
        model, settings = format_variant(spec.model, spec.options), {"plugin": settings.get("plugin")}
    replies, _ = _inspect_each(_Inspector.describe, [model], settings, stored_data)
    if len(replies) > 1:
        raise InputError(f"{model} is a grid of {len(replies)} variants; describe one at a time")
    label, reply = replies[0]
    return replace(unwrap_reply(reply, label), model=label)


def count_costs(*models: AnyModel, **settings: Any) -> dict[str, dict[str, float | None]]:
    """Return the parameters, FLOPs and operator calls of each variant. `settings` are as for `check`."""
    replies, _ = _inspect_each(_Inspector.count_costs, models, settings)
    return {label: unwrap_reply(reply, label) for label, reply in replies}


@dataclass(frozen=True)
class _Inspector:
    """A sender of inspection requests, each for one variant on one device, to a worker."""

    local: LocalExecutor
    catalog: Catalog
    experiment: Experiment
    corpora: Mapping[str, Corpus]  # by tokenizer
    block: int | None
    timeout: float

    def _get_corpus(self, variant: Variant) -> Corpus:
        return self.corpora[variant.get_run_setting("tokenizer", self.experiment)].take_inspection_subset()

    def describe(self, variant: Variant, device: str) -> Reply[Description] | Failure:
        return self.local.call(
            Describe(variant.model, variant.options, self._get_corpus(variant), self.block, device),
            self.timeout,
        )

    def count_costs(self, variant: Variant, device: str) -> Reply[dict[str, float | None]] | Failure:
        optimizer = self.catalog.optimizers[DEFAULT_OPTIMIZER]
        request = CountCosts(
            variant.model, variant.options, self._get_corpus(variant), self.block, device, optimizer
        )
        return self.local.call(request, self.timeout)

    def check(self, variant: Variant, device: str) -> Reply[UnverifiedCheck] | Failure:
        model, options, optimizer = variant.model, variant.options, self.catalog.optimizers[DEFAULT_OPTIMIZER]
        corpus = self._get_corpus(variant)
        check_reply = self.local.call(
            Check(model, options, corpus, self.block, device, optimizer), self.timeout
        )
        if isinstance(check_reply, Failure):
            return check_reply
        verify_reply = self.local.call(
            VerifyCheck(model, options, corpus, self.block, check_reply.value), self.timeout
        )
        return verify_reply if isinstance(verify_reply, Failure) else check_reply


def _inspect_each[Result](
    inspect: Callable[[_Inspector, Variant, str], Reply[Result] | Failure],
    models: Iterable[AnyModel],
    settings: dict[str, Any],
    stored_data: tuple[Corpus, int | None] | None = None,
) -> tuple[list[tuple[str, Reply[Result] | Failure]], list[str]]:
    """Return (label, reply) for each variant and device, and the errors of plugins that failed to load."""
    experiment, sources = parse_arguments(models, settings)
    with closing(LocalExecutor(experiment.jobs)) as local:
        inputs = load_inputs(experiment, sources, local)
        variants = choose_variants(experiment.models, not experiment.models, inputs.catalog)
        for device in experiment.device:
            local.describe_host(device)  # raises InputError if the device is unavailable
        corpus, block = stored_data or (inputs.corpus, inputs.data.block)
        corpora = tokenize_corpora(variants, experiment, replace(inputs, corpus=corpus), local)
        inspector = _Inspector(
            local, inputs.catalog, experiment, corpora, block, get_plugin_timeout(experiment.timeout)
        )
        cases = [(variant, device) for variant in variants for device in experiment.device]
        replies = map_in_parallel(lambda case: inspect(inspector, *case), cases, local.capacity)

    labelled_replies = []
    for (variant, _), reply in zip(cases, replies, strict=True):
        if variant.overrides and isinstance(reply, Failure) and reply.is_input_error:
            raise InputError(f"{variant.label}: {reply.message}")
        labelled_replies.append((variant.label, reply))
    return labelled_replies, inputs.catalog.problems
