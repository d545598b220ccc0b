"""Reading, splitting and summarizing an experiment's data. No other module here branches on its form."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from charbench.data.corpus import Corpus
from charbench.data.reading.cleaning import LoadedItems, LoadedText
from charbench.data.reading.files import prefix_errors
from charbench.data.reading.loading import read_inputs
from charbench.data.reading.options import ReadOptions
from charbench.data.split import (
    SplitResult,
    build_item_split,
    build_text_split,
    hold_out_items,
    hold_out_text,
    replace_val_items,
    replace_val_text,
    split_items,
    split_text,
)
from charbench.data.unknown_characters import remove_unknown_characters
from charbench.errors import InputError
from charbench.experiment.form_policies import FormPolicy, ItemPolicy, TextPolicy
from charbench.experiment.settings.conversion import require_valid_stride
from charbench.experiment.settings.data_paths import is_item_list, is_path
from charbench.experiment.settings.definitions import READING_SETTINGS, Experiment
from charbench.schema.data_summary import NEW_VAL_SPLIT, DataSummary
from charbench.schema.spec import DEFAULT_BLOCK, DataForm
from charbench.text import truncate_text

DEFAULT_DATASET = "names"
_MAX_FILE_NAME_LENGTH = 255

_Input = str | tuple[str, ...]  # a `DataSource` that is not None


def list_dataset_names(experiment: Experiment) -> list[str]:
    """Return the plugin datasets that `experiment` names. The caller loads them for `load_data`."""
    if experiment.data is None and experiment.train is None:
        return [DEFAULT_DATASET]
    paths = (
        path
        for source in _get_inputs(experiment).values()
        if not is_item_list(source)
        for path in _to_paths(source)
    )
    return [path for path in dict.fromkeys(paths) if not is_path(path, Path())]


def load_data(experiment: Experiment, datasets: Mapping[str, Sequence[str]]) -> tuple[Corpus, DataSummary]:
    options = ReadOptions(
        **{name: experiment.get_setting(name) for name in (*READING_SETTINGS, "form", "split_column")},
        use_own_split=experiment.train is None and experiment.split is None,
    )
    inputs = _read_sources(_get_inputs(experiment), options, datasets)
    descriptions = [loaded.summary for loaded in inputs.values()]
    if texts := {name: loaded.value for name, loaded in inputs.items() if isinstance(loaded, LoadedText)}:
        corpus, summary = _build_text_corpus(experiment, texts, descriptions)
    else:
        lists = {name: loaded.values for name, loaded in inputs.items() if isinstance(loaded, LoadedItems)}
        corpus, summary = _build_item_corpus(experiment, lists, descriptions)
    return corpus, apply_scoring_window(summary, experiment.block, experiment.stride)


def load_new_val(
    corpus: Corpus, source: _Input, experiment: Experiment, datasets: Mapping[str, Sequence[str]]
) -> tuple[Corpus, DataSummary]:
    """Return the train of `corpus` with `source` as val, less any characters outside its alphabet."""
    options = ReadOptions(
        **{name: experiment.get_setting(name) for name in READING_SETTINGS}, form=corpus.form
    )
    (loaded,) = _read_sources({"data": source}, options, datasets).values()
    texts = [loaded.value] if isinstance(loaded, LoadedText) else loaded.values
    with prefix_errors(source if isinstance(source, str) else "data from Python"):
        texts, skipped_fraction = remove_unknown_characters(texts, corpus.tokenizer.alphabet)
    if isinstance(loaded, LoadedText):
        split, summarize = replace_val_text(corpus, texts[0]), _summarize_text
    else:
        split, summarize = replace_val_items(corpus, texts), _summarize_items
    summary = summarize(split, NEW_VAL_SPLIT, [loaded.summary])
    return split.corpus, replace(summary, skipped_fraction=skipped_fraction)


def _read_sources(
    sources: Mapping[str, _Input], options: ReadOptions, datasets: Mapping[str, Sequence[str]]
) -> dict[str, LoadedItems | LoadedText]:
    paths_by_input, values_by_name = {}, dict(datasets)
    for name, source in sources.items():
        if is_item_list(source):
            values_by_name[f"{name} from Python"], source = source, f"{name} from Python"
        paths_by_input[name] = _to_paths(source)
    return read_inputs(paths_by_input, options, values_by_name)


def apply_scoring_window(summary: DataSummary, block: int | None, stride: int | None) -> DataSummary:
    """Return `summary` with `block` and `stride` or their defaults, which only a running text may have."""
    if summary.form is DataForm.TEXT:
        block = block or DEFAULT_BLOCK
        require_valid_stride(stride, block)
        return replace(summary, block=block, stride=stride or max(1, block // 2))
    if block or stride:
        flag = "--block" if block else "--stride"
        raise InputError(f"{flag} is for running text, and the data was read as items; train with --as text")
    return summary


def make_form_policy(summary: DataSummary) -> FormPolicy:
    """Return the planner's policy for the form of the data. `summary` must have its scoring window."""
    if summary.form is DataForm.TEXT:
        assert summary.block
        return TextPolicy(summary.block)
    return ItemPolicy(summary)


def _build_item_corpus(
    experiment: Experiment, lists: dict[str, list[str]], descriptions: list[str]
) -> tuple[Corpus, DataSummary]:
    method: str = experiment.split or "distinct"
    method, split = _split_inputs(lists, method, split_items, hold_out_items, build_item_split)
    return split.corpus, _summarize_items(split, method, descriptions)


def _summarize_items(split: SplitResult, method: str, descriptions: list[str]) -> DataSummary:
    units = {name: subset.units for name, subset in split.corpus.splits.items()}
    item_counts = {name: int(subset.counts.sum()) for name, subset in units.items()}
    max_length = max(int(subset.lengths.max(initial=0)) for subset in units.values()) - 1
    return _build_summary(split, method, descriptions, item_counts, max_length)


def _build_text_corpus(
    experiment: Experiment, texts: dict[str, str], descriptions: list[str]
) -> tuple[Corpus, DataSummary]:
    if experiment.split not in (None, "ordered"):
        raise InputError(
            f"--split {experiment.split} is for lists, and the data is running text, which is cut in order; "
            "leave the flag out, or pass --as items"
        )
    method: str = experiment.split or "in order"
    method, split = _split_inputs(texts, method, split_text, hold_out_text, build_text_split)
    return split.corpus, _summarize_text(split, method, descriptions)


def _summarize_text(split: SplitResult, method: str, descriptions: list[str]) -> DataSummary:
    item_counts = {name: min(1, subset.token_count) for name, subset in split.corpus.splits.items()}
    summary = _build_summary(
        split, method, descriptions, item_counts, max_length=split.corpus.train.token_count
    )
    return replace(summary, distinct=summary.items, form=DataForm.TEXT)


def _split_inputs[Content](
    inputs: Mapping[str, Content],
    method: str,
    split_data: Callable[[Content, str], SplitResult],
    hold_out_val: Callable[[Content], tuple[Content, Content]],
    build_split: Callable[..., SplitResult],
) -> tuple[str, SplitResult]:
    """Return the name of the method used, and the split. `method` applies only to undivided data."""
    if "data" in inputs:
        return method, split_data(inputs["data"], method)
    if "val" in inputs:
        return "given", build_split(**inputs)
    return "given test", build_split(*hold_out_val(inputs["train"]), inputs["test"])


def _get_inputs(experiment: Experiment) -> dict[str, _Input]:
    if experiment.train is None:
        return {"data": DEFAULT_DATASET if experiment.data is None else experiment.data}
    sources_by_split = {"train": experiment.train, "val": experiment.val, "test": experiment.test}
    return {name: source for name, source in sources_by_split.items() if source is not None}


def _to_paths(source: _Input) -> Sequence[str]:
    if not isinstance(source, str):
        return source
    max_name_length = max(map(len, Path(source).parts), default=0)
    if not source or "\n" in source or "\0" in source or max_name_length > _MAX_FILE_NAME_LENGTH:
        raise InputError(
            f"{truncate_text(source, 30)!r} is not a valid path or name; "
            "to pass the text itself, put it in a list"
        )
    return [source]


def _build_summary(
    split: SplitResult, method: str, descriptions: list[str], item_counts: dict[str, int], max_length: int
) -> DataSummary:
    corpus = split.corpus
    return DataSummary(
        items=sum(item_counts.values()),
        distinct=split.distinct_count,
        vocab_size=corpus.vocab_size,
        alphabet=corpus.tokenizer.alphabet,
        longest=max_length,
        split=method,
        part_items=item_counts,
        part_tokens={name: subset.token_count for name, subset in corpus.splits.items()},
        val_in_train=split.val_in_train,
        sources=descriptions,
        digest=corpus.digest,
    )
