"""Dividing a data set by its own split, which its file names or one of its columns give."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from itertools import takewhile

from charbench.data.reading.cleaning import Source
from charbench.data.reading.file_selection import CODE_SUFFIXES, get_suffix
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.tables import Cells
from charbench.errors import InputError
from charbench.schema.spec import DataForm
from charbench.text import format_count, format_list

_SPLIT_WORDS = {  # the words by which the Hugging Face Hub assigns files to splits
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_SPLIT_BY_WORD = {word: split for split, words in _SPLIT_WORDS.items() for word in words}
_MIN_NAMED_FRACTION = 0.1  # of the files; fewer are a coincidence, as among the titles of songs
_PROJECT_SUFFIXES = CODE_SUFFIXES | {".md", ".rst"}  # train.py and testing.md are not shards

type Splits = dict[str, list[Source]]


def divide_sources(sources_by_path: list[list[Source]], options: ReadOptions) -> Splits | None:
    """Return the sources of train and of val, test or both, or None if the data has no split of its own."""
    sources = [source for group in sources_by_path for source in group]
    is_text = options.form == DataForm.TEXT or any(isinstance(source.content, str) for source in sources)
    method = "ordered" if is_text else "distinct"
    alternative = f"or pass --split {method} to cut all of it anew"
    splits = _divide_by_column(sources, options, alternative) or _divide_by_name(sources_by_path, alternative)
    return splits and {name: splits[name] for name in _SPLIT_WORDS if name in splits}


def _divide_by_column(sources: list[Source], options: ReadOptions, alternative: str) -> Splits | None:
    tables = [source.content for source in sources if isinstance(source.content, Cells)]
    columns = [table.split_column for table in tables if table.split_column]
    if len(columns) < len(sources):
        return None
    labels = dict.fromkeys(label for column in columns for label in column.labels)
    split_by_label = {label: _SPLIT_BY_WORD.get(_find_split_word(_list_words(label))) for label in labels}
    name = columns[0].name
    if not _is_complete(set(split_by_label.values())):
        cause = f"its column {name!r} holds {_quote(labels)}, and not train with val or test"
        if options.split_column:
            raise InputError(cause)
        if None in split_by_label.values() and "test" in map(str.lower, labels):
            raise InputError(f"{cause}; rename those values, {alternative}")
        return None
    groups, unknown_labels = defaultdict[str, list[Source]](list), []
    for source, table, column in zip(sources, tables, columns, strict=True):
        values = defaultdict[str, list[str]](list)
        for value, label in zip(table.values, column.labels, strict=True):
            if split := split_by_label[label]:
                values[split].append(value)
            elif value.strip():
                unknown_labels.append(label)
        for split, selected in values.items():
            names = _quote([label for label in labels if split_by_label[label] == split])
            details = [f"{split} by {names} in {name!r}", *source.details]
            groups[split].append(Source(source.name, Cells(selected), details))
    if unknown_labels and not options.split_column:
        raise InputError(
            f"its column {name!r} gives a split, but also holds {_quote(unknown_labels)}; pass "
            f"--split-column {name!r} to leave those rows out, {alternative}"
        )
    if unknown_labels:
        note = f"left out {format_count(len(unknown_labels), 'row')} with {_quote(unknown_labels)}"
        groups["train"][0] = _prepend_detail(groups["train"][0], note)
    return groups


def _divide_by_name(sources_by_path: list[list[Source]], alternative: str) -> Splits | None:
    groups, globs, unnamed = defaultdict[str, list[Source]](list), {}, []
    for sources in sources_by_path:
        word_lists = [_list_words(source.name) for source in sources]
        common_words = list(takewhile(lambda words: len(set(words)) == 1, zip(*word_lists, strict=False)))
        for source, words in zip(sources, word_lists, strict=True):
            word = _find_split_word(words[len(common_words) :])
            if (split := _SPLIT_BY_WORD.get(word)) and get_suffix(source.name) not in _PROJECT_SUFFIXES:
                groups[split].append(_prepend_detail(source, f"{split} by file name"))
                globs[word] = f"--include '*{word}*'"
            else:
                unnamed.append(source.name)
    if not unnamed:
        return groups if _is_complete(groups) else None
    if len(unnamed) > (1 - _MIN_NAMED_FRACTION) * sum(map(len, sources_by_path)):
        return None
    flags = " ".join(globs.values()) if _is_complete(groups) else "--train and --val in place of --data"
    raise InputError(
        f"its file names give a split, except for {format_list(unnamed, max_items=3)}; "
        f"pass {flags} to use that split, {alternative}"
    )


def _prepend_detail(source: Source, detail: str) -> Source:
    return Source(source.name, source.content, [detail, *source.details])


def _list_words(name: str) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return [word.lower().removesuffix("set").removesuffix("data") for word in words]  # as in "testset"


def _find_split_word(words: Sequence[str]) -> str:
    return next((word for word in words if word in _SPLIT_BY_WORD), "")


def _is_complete(splits: Container[str | None]) -> bool:
    return "train" in splits and ("val" in splits or "test" in splits)


def _quote(labels: Iterable[str]) -> str:
    return format_list([repr(label[:40]) for label in dict.fromkeys(labels)])
