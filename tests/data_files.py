"""Writing data files in each format, and reading them back."""

import io
import zipfile
from pathlib import Path

import openpyxl
import pytest

from charbench.data.reading.loading import read_data
from charbench.data.reading.options import ReadOptions
from support import NAMES

WORDS = NAMES[:40]
NGRAM_FLAGS = ("ngram:order=2", "--seeds", "1", "--samples", "0")


def format_lines(pattern, words=WORDS):
    return "".join(pattern.format(word=word, n=900 - n) + "\n" for n, word in enumerate(words))


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_workbook(hidden=(), **sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()


def make_parquet(options=None, **columns):
    pyarrow, writer = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    buffer = io.BytesIO()
    writer.write_table(pyarrow.table(columns), buffer, **options or {})
    return buffer.getvalue()


def write_file(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def read_content(name, content, **options):
    return read_data(write_file(name, content), ReadOptions(**options))


def write_files(files):
    for name, content in files.items():
        write_file(name, content)


def wrap_in_licence(body):
    marker = "*** {} OF THE PROJECT GUTENBERG EBOOK TOY ***\n"
    return f"A toy\n\n{marker.format('START')}{body}{marker.format('END')}\nYou may copy this toy.\n"
