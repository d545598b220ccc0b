"""Reading Parquet files, the format of Hugging Face data sets."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import IO, Any

lazy import pyarrow
lazy from pyarrow import compute, parquet

from charbench.data.reading.options import ReadOptions
from charbench.data.reading.size_limit import SizeLimit
from charbench.data.reading.tables import Cells, SplitColumn, choose_column, find_split_column
from charbench.errors import InputError, format_error

_MAX_VALUE_OVERHEAD = 8  # bytes that a page stores beside the text of a value
_DELTA_BATCH_ROWS = 256  # small, as a value may repeat the one before it at no cost


def read_parquet_cells(stream: IO[bytes], options: ReadOptions, limit: SizeLimit) -> Cells:
    if not find_spec("pyarrow"):
        raise InputError("it is a Parquet file, which needs pyarrow: pip install pyarrow")
    try:
        file = parquet.ParquetFile(stream)
        names = file.schema_arrow.names
        name = names[choose_column(names, options.column)]
        values, split_column = _read_column(stream, file, name, limit), None
        flat_names = ["" if field.type.num_fields else field.name for field in file.schema_arrow]
        if (index := find_split_column(flat_names, options)) is not None:
            split_column = SplitColumn(names[index], _read_column(stream, file, names[index], SizeLimit()))
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"it is not a readable Parquet file ({format_error(error)})") from None
    return Cells(values, ["Parquet", f"column {name!r}"], split_column)


def _read_column(stream: IO[bytes], file: Any, name: str, limit: SizeLimit) -> list[str]:
    """Return the column's values as text. A list of strings is the lines of one value."""
    column_type = file.schema_arrow.field(name).type
    is_list = pyarrow.types.is_list(column_type) or pyarrow.types.is_large_list(column_type)
    if pyarrow.types.is_nested(column_type.value_type if is_list else column_type) or (
        is_list and "string" not in str(column_type.value_type)
    ):
        raise InputError(f"its column {name!r} holds {column_type}, and not text")
    values: list[str] = []
    for array in _iter_arrays(stream, file, name, limit):
        strings = array.flatten() if is_list else array
        if pyarrow.types.is_dictionary(strings.type):
            lengths = compute.binary_length(strings.dictionary.cast("string")).take(strings.indices)
        else:
            lengths = compute.binary_length(strings.cast("string"))
        limit.add(compute.sum(lengths, min_count=0).as_py())
        if is_list:
            rows = array.cast(pyarrow.list_(pyarrow.string())).to_pylist()
            values += ("\n".join((line or "").removesuffix("\n") for line in row or ()) for row in rows)
        else:
            values += array.cast("string").fill_null("").to_pylist()
    return values


def _iter_arrays(stream: IO[bytes], file: Any, name: str, limit: SizeLimit) -> Iterator[Any]:
    """Check the size of the column's pages, and yield it in parts that take little more memory."""
    paths = [column.path for column in file.schema]
    leaf = paths.index(name) if name in paths else [path.startswith(f"{name}.") for path in paths].index(True)
    chunks = [file.metadata.row_group(index).column(leaf) for index in range(file.num_row_groups)]
    value_count = sum(chunk.num_values for chunk in chunks)
    page_bytes = sum(chunk.total_uncompressed_size for chunk in chunks)
    limit.check(page_bytes - _MAX_VALUE_OVERHEAD * value_count, value_count)
    if any(encoding.endswith("BYTE_ARRAY") for chunk in chunks for encoding in chunk.encodings):
        # pyarrow cannot read the delta encodings of text as a dictionary.
        for batch in file.iter_batches(_DELTA_BATCH_ROWS, columns=[name], use_threads=False):
            yield batch[0]
        return
    encoded_file = parquet.ParquetFile(stream, metadata=file.metadata, read_dictionary=[leaf])
    for index in range(len(chunks)):
        yield from encoded_file.read_row_group(index, [name], use_threads=False)[0].chunks
