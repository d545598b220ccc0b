"""Detecting a file's format, and dispatching to its reader."""

from dataclasses import replace

from charbench.data.reading import lists, plain_text
from charbench.data.reading.decoding import decode
from charbench.data.reading.delimited import read_delimited_cells
from charbench.data.reading.file_selection import CODE_SUFFIXES
from charbench.data.reading.files import ZIP_MAGIC, InputFile
from charbench.data.reading.json_files import is_json_like, read_json_cells
from charbench.data.reading.list_formats import detect_list_format
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.parquet import read_parquet_cells
from charbench.data.reading.size_limit import SizeLimit
from charbench.data.reading.space_delimited import read_space_delimited_cells
from charbench.data.reading.tables import Cells, ColumnChoiceError
from charbench.data.reading.text_detection import detect_prose, is_delimited_table
from charbench.data.reading.workbooks import read_workbook_cells
from charbench.errors import InputError
from charbench.schema.spec import DataForm
from charbench.text import format_count

_JSON_SUFFIXES, _TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_DOCUMENT_SUFFIXES = CODE_SUFFIXES | {".md", ".rst", ".tex", ".html", ".xml"}
_TEXT_OPTIONS, _COLUMN_OPTIONS = ("encoding", "skip_rows"), ("column", "split_column")


def read_file(file: InputFile, options: ReadOptions, limit: SizeLimit) -> tuple[Cells | str, list[str]]:
    """Return the uncleaned items or the running text of `file`, and notes on how it was read."""
    details = [f"skipped {format_count(options.skip_rows, 'line')} at the top"] * bool(options.skip_rows)
    _reject_unsupported_formats(file.signature)
    content: Cells | str
    if file.signature.startswith(ZIP_MAGIC):
        options.allow_only(*_COLUMN_OPTIONS, "skip_rows", "sheet", "no_header", format_name="a workbook")
        content = read_workbook_cells(file.stream, options, limit)
    elif file.signature.startswith(b"PAR1\x15"):
        options.allow_only(*_COLUMN_OPTIONS, format_name="a Parquet file")
        content = read_parquet_cells(file.stream, options, limit)
    else:
        text, encoding = decode(file, options.encoding, limit)
        text = "".join(text.split("\n", options.skip_rows)[options.skip_rows :])
        details.insert(0, encoding)
        content = _read_text(text, file, options, details)
    details += content.details if isinstance(content, Cells) else ()
    return content, details + ["running text"] * (options.form == DataForm.TEXT)


def _reject_unsupported_formats(signature: bytes) -> None:
    if signature.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("it is an old or a locked office file; save it as xlsx or CSV, with no password")
    if signature[257:262] == b"ustar" and b"\0" in signature[:257]:
        raise InputError("it is a tar archive; unpack it, and give the directory")


def _read_text(text: str, file: InputFile, options: ReadOptions, details: list[str]) -> Cells | str:
    """Read a decoded file by its format. Notes are appended to `details`."""
    column, suffix = options.column, file.suffix
    if column in (None, "0") and suffix not in (*CODE_SUFFIXES, *_JSON_SUFFIXES, *_TABLE_SUFFIXES):
        body, line_count = plain_text.extract_book_body(text)
        details += ["left out Project Gutenberg's header and licence"] * (len(body) < len(text))
        text = body
        if line_count:  # an advised --skip-rows counts from the top of the file
            options = replace(options, skip_rows=options.skip_rows + line_count)
    if column == "0":
        options.allow_only(*_TEXT_OPTIONS, "column", format_name="whole lines")
        return Cells(lists.split_lines(text))
    if suffix in _DOCUMENT_SUFFIXES and not column and options.form != DataForm.ITEMS:
        return _read_plain_text(text, file, options, details)
    if suffix in _JSON_SUFFIXES or is_json_like(text):
        options.allow_only(*_TEXT_OPTIONS, *_COLUMN_OPTIONS, format_name="JSON")
        return read_json_cells(text, options)
    if (list_format := detect_list_format(text, suffix)) and not (column and list_format.has_columns):
        options.allow_only(*_TEXT_OPTIONS, format_name=list_format.name)
        details.append(list_format.name)
        items = list(list_format.parse_items(lists.split_lines(text)))
        return "\n".join(filter(None, items)) if options.form == DataForm.TEXT else Cells(items)
    if column or suffix in _TABLE_SUFFIXES:
        return _read_table_or_list(text, file, options)
    return _read_plain_text(text, file, options, details)


def _read_plain_text(text: str, file: InputFile, options: ReadOptions, details: list[str]) -> Cells | str:
    """Read a file that has no marker of a format: a text, records, a list, or a table with another suffix."""
    if options.separator:
        options.allow_only(*_TEXT_OPTIONS, "separator", format_name="a file with a --separator")
        return Cells(plain_text.split_records(text, options.separator))
    if joined := plain_text.join_spaced_characters(text, options.form):
        text = joined
        details.append("dropped the space after each character")
    is_document = file.suffix in _DOCUMENT_SUFFIXES
    if options.form is None:
        if reason := f"it is a {file.suffix} file" if is_document else detect_prose(text):
            details.append(
                f"read as running text, since {reason}; --as items would take each line as an item"
            )
        is_text = bool(reason)
    else:
        is_text = options.form == DataForm.TEXT and (is_document or not is_delimited_table(text))
    if is_text:
        options.allow_only(*_TEXT_OPTIONS, format_name="running text")
        return text
    plain_text.reject_undeclared_records(text, options.form)
    return _read_table_or_list(text, file, options)


def _read_table_or_list(text: str, file: InputFile, options: ReadOptions) -> Cells:
    options.allow_only(*_TEXT_OPTIONS, *_COLUMN_OPTIONS, "no_header", format_name="a table")
    has_table_suffix = file.suffix in _TABLE_SUFFIXES
    try:
        return (
            read_delimited_cells(text, file.name, options, has_table_suffix)
            or read_space_delimited_cells(text, options)
            or lists.read_plain_cells(text, options)
        )
    except ColumnChoiceError as error:
        if has_table_suffix:
            raise
        text_hint = ", and --as text reads running text" * (not options.form and not is_delimited_table(text))
        raise InputError(f"{error} (if it is no table, --column 0 takes whole lines{text_hint})") from None
