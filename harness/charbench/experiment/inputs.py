"""Loading what an experiment's settings refer to: its plugins, its data and its tokenizers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from charbench.data.corpus import Corpus
from charbench.data.pooling import measure_prefix_repetition
from charbench.errors import InputError
from charbench.executors.interface import unwrap_reply
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import LoadDataset, Tokenize
from charbench.experiment.dataset import apply_scoring_window, list_dataset_names, load_data
from charbench.experiment.discovery import SLOW_PLUGIN_TIMEOUT, discover_plugins, get_plugin_timeout
from charbench.experiment.settings.config import read_config
from charbench.experiment.settings.conversion import build_experiment
from charbench.experiment.settings.definitions import DATA_SETTINGS, SETTINGS, Experiment
from charbench.experiment.settings.presets import DataSize
from charbench.experiment.settings.variants import Variant
from charbench.plugins.catalog import Catalog
from charbench.plugins.sources import PluginSource
from charbench.schema.data_summary import DataSummary
from charbench.schema.spec import DEFAULT_TOKENIZER
from charbench.storage.tables import get_table_store, read_table
from charbench.text import format_list, truncate_text


@dataclass(frozen=True)
class ExperimentInputs:
    """The loaded plugins and data of an experiment."""

    catalog: Catalog
    corpus: Corpus
    data: DataSummary


def load_inputs(
    experiment: Experiment, sources: list[PluginSource], local: LocalExecutor
) -> ExperimentInputs:
    return load_data_and_plugins(experiment, make_plugin_finder(experiment, sources, local), local)


def make_plugin_finder(
    experiment: Experiment, sources: list[PluginSource], local: LocalExecutor
) -> Callable[[], Catalog]:
    """Return a function that reads the plugins' catalogs on its first call."""
    return cache(
        partial(discover_plugins, local, sources, experiment.timeout, pack=bool(experiment.scheduler))
    )


def load_data_and_plugins(
    experiment: Experiment, find_plugins: Callable[[], Catalog], local: LocalExecutor
) -> ExperimentInputs:
    if not experiment.extend:
        return _read_inputs(experiment, find_plugins, local)

    table_path = Path(experiment.extend)
    data = read_table(table_path).data
    stored_experiment = build_experiment(read_config(table_path.with_name("config.toml")))
    changed_flags = [
        SETTINGS[name].flag
        for name in DATA_SETTINGS
        if experiment.get_setting(name) != stored_experiment.get_setting(name)
    ]
    if not changed_flags:  # the data file may have changed since, or have been a pipe
        corpus = get_table_store(table_path).load_corpus(data.digest)
        return ExperimentInputs(
            find_plugins(), corpus, apply_scoring_window(data, experiment.block, experiment.stride)
        )
    if (
        stored_experiment.data == "-"
        or _read_inputs(stored_experiment, find_plugins, local).data.digest != data.digest
    ):
        raise InputError(
            f"{format_list(changed_flags)} would read the table's data again, but that has changed since "
            "or was standard input; name the data with --data or --train to use it as it is now"
        )
    return _read_inputs(experiment, find_plugins, local)


def _read_inputs(
    experiment: Experiment, find_plugins: Callable[[], Catalog], local: LocalExecutor
) -> ExperimentInputs:
    names = list_dataset_names(experiment)
    if not names:
        corpus, data = load_data(experiment, {})  # first, while the server is still importing torch
        return ExperimentInputs(find_plugins(), corpus, data)
    catalog = find_plugins()
    datasets = {name: load_dataset(name, catalog, local, experiment.timeout) for name in names}
    return ExperimentInputs(catalog, *load_data(experiment, datasets))


def load_dataset(name: str, catalog: Catalog, local: LocalExecutor, timeout: float | None) -> list[str]:
    if name not in catalog.datasets.list_names():
        available = ", ".join(catalog.datasets.list_names())
        raise InputError(
            f"{truncate_text(name, 60)}: there is no such file, and no such data set (there is: {available})"
        )
    reply = local.call(LoadDataset(catalog.datasets[name]), get_plugin_timeout(timeout, SLOW_PLUGIN_TIMEOUT))
    return unwrap_reply(reply, f"the data set {name}")


def tokenize_corpora(
    variants: Iterable[Variant], experiment: Experiment, inputs: ExperimentInputs, local: LocalExecutor
) -> dict[str, Corpus]:
    """Return the corpus by tokenizer name, for the default tokenizer and each one that `variants` use."""
    names = dict.fromkeys(variant.get_run_setting("tokenizer", experiment) for variant in variants)
    entries = [inputs.catalog.tokenizers[name] for name in names if name != DEFAULT_TOKENIZER]
    corpora = {DEFAULT_TOKENIZER: inputs.corpus}
    for entry in entries:
        reply = local.call(
            Tokenize(entry, inputs.corpus), get_plugin_timeout(experiment.timeout, SLOW_PLUGIN_TIMEOUT)
        )
        corpora[entry.name] = unwrap_reply(reply, f"the tokenizer {entry.name}")
    return corpora


def measure_data_size(corpus: Corpus, data: DataSummary) -> DataSize:
    """Summarize train for the default settings, which must not depend on val or test."""
    train, expected_repeats = corpus.train, 0.0
    if data.split == "lecture":  # held-out items are drawn like train's, so use Good-Turing
        counts = train.units.counts
        expected_repeats = float(1 - (counts == 1).sum() / counts.sum())
    repeated_prefixes = measure_prefix_repetition(train, data.vocab_size)
    return DataSize(
        train.token_count, len(train.tokens), expected_repeats, repeated_prefixes, data.vocab_size
    )
