"""Loading an experiment's data from files, data sets and Python lists."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from charbench import limits
from charbench.data.reading.cleaning import LoadedItems, LoadedText, Source, merge_sources
from charbench.data.reading.files import FileReader, format_path, prefix_errors
from charbench.data.reading.formats import read_file
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.own_split import divide_sources
from charbench.data.reading.size_limit import SizeLimit
from charbench.data.reading.tables import Cells
from charbench.data.reading.text_detection import AMBIGUOUS_FORM_HINT
from charbench.errors import InputError
from charbench.schema.spec import DataForm
from charbench.text import format_count, format_list

type Datasets = Mapping[str, Sequence[str]]  # the values that a name stands for, in place of a path


def read_data(
    paths: str | Sequence[str], options: ReadOptions, datasets: Datasets | None = None
) -> LoadedItems | LoadedText:
    """Read and merge files, directories and zip archives."""
    paths = [paths] if isinstance(paths, str) else paths
    return read_inputs({"data": paths}, options, datasets or {})["data"]


def read_inputs(
    paths_by_input: Mapping[str, Sequence[str]], options: ReadOptions, datasets: Datasets
) -> dict[str, LoadedItems | LoadedText]:
    """Read each input in the form of the first, within one size limit.

    With `options.use_own_split`, an input with a split of its own is returned as `train`, `val` and `test`.
    """
    loaded: dict[str, LoadedItems | LoadedText] = {}
    limit, has_selected_files = SizeLimit(), False
    for input_name, paths in paths_by_input.items():
        files = FileReader(options.include)
        sources_by_path = [_read_path(path, files, options, datasets, limit) for path in paths]
        sources = [source for group in sources_by_path for source in group]
        name = sources[0].name if len(sources) == 1 else format_list(list(map(format_path, paths)))
        has_selected_files |= files.has_selected_files
        _reject_mixed_forms(sources)
        with prefix_errors(name):
            own_split = divide_sources(sources_by_path, options) if options.use_own_split else None
        for key, group in (own_split or {input_name: sources}).items():
            details = [format_count(len(group), "file")] * (len(sources) > len(paths))
            if files.skipped_names and not loaded.keys() & (own_split or ()):
                details.append(f"left out {format_list(files.skipped_names, max_items=3)}")
            loaded[key] = merge_sources(name, group, details, options)
            is_text = isinstance(loaded[key], LoadedText)
        options = replace(options, form=DataForm.TEXT if is_text else DataForm.ITEMS)
    if options.include and not has_selected_files:
        raise InputError("--include has no effect, as the data is not a directory or a zip; leave it out")
    return loaded


def _read_path(
    path: str, files: FileReader, options: ReadOptions, datasets: Datasets, limit: SizeLimit
) -> list[Source]:
    if path in datasets:
        with prefix_errors(path):
            return [_read_values(path, datasets[path], options, limit)]
    sources = []
    for file in files.iter_files(path):
        with prefix_errors(file.name):
            content, details = read_file(file, options, limit)
            limit.add(row_count=len(content.values) if isinstance(content, Cells) else 0)
        sources.append(Source(file.name, content, details))
    return sources


def _read_values(name: str, values: Sequence[str], options: ReadOptions, limit: SizeLimit) -> Source:
    """Return `values` as items, or as the lines of a running text.

    By default, a single string is a text if it is too long for an item or has several lines.
    """
    options.allow_only(format_name="data that is not from a file")
    for value in values:
        if not isinstance(value, str):
            raise InputError(f"items must be strings, but one is a {type(value).__name__}")
    is_one_text = len(values) == 1 and (len(values[0]) > limits.MAX_ITEM_LENGTH or "\n" in values[0].strip())
    if options.form == DataForm.TEXT or (options.form is None and is_one_text):
        limit.add(sum(map(len, values)))
        return Source(name, "\n".join(values), ["running text"])
    limit.add(row_count=len(values))
    return Source(name, Cells(list(values)), [])


def _reject_mixed_forms(sources: list[Source]) -> None:
    contents = {source.name: source.content for source in sources}
    texts = [name for name, text in contents.items() if isinstance(text, str) and text]
    lists = [name for name, cells in contents.items() if isinstance(cells, Cells) and any(cells.values)]
    if texts and lists:
        raise InputError(
            f"{texts[0]} looks like running text, but {lists[0]} like a list; {AMBIGUOUS_FORM_HINT}"
        )
