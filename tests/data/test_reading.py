import csv
import gzip
import io
import json
import unicodedata

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from charbench import InputError
from charbench.data.reading.loading import read_data
from charbench.data.reading.options import ReadOptions

SPANISH = [
    "Muñoz",
    "Ibáñez",
    "Peña",
    "García",
    "Argüelles",
    "López",
    "Núñez",
    "de la Cruz",
    "Martín",
    "Gómez",
]

items = st.lists(
    st.text(
        st.characters(categories=["L", "N", "P", "S"]) | st.sampled_from(" ,;\"'#.\\"),
        min_size=1,
        max_size=12,
    )
    .map(lambda text: unicodedata.normalize("NFC", text).strip())
    .filter(bool),
    min_size=1,
    max_size=25,
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def read(content, name="items.txt", **options):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_data(str(directory / name), ReadOptions(**options))

    return read


def make_workbook(rows):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for row in book.active:
        for cell in row:
            cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type
    book.save(buffer)
    return buffer.getvalue()


@given(
    items,
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
)
def test_list_round_trips(read, values, newline, encoding, is_compressed):
    content = newline.join(f" {unicodedata.normalize('NFD', value)} {newline}" for value in values).encode(
        encoding
    )
    assert read(gzip.compress(content) if is_compressed else content, column="0").values == values


@given(
    items,
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
    st.booleans(),
)
def test_csv_table_round_trips(read, values, separator, quoting, has_title, is_multi_column):
    buffer = io.StringIO()
    body = [["id", "Name", "n"], *([n, value, 7] for n, value in enumerate(values))]
    rows = [["A title"], []] * has_title + [row if is_multi_column else row[1:2] for row in body]
    csv.writer(buffer, delimiter=separator if is_multi_column else ",", quoting=quoting).writerows(rows)
    assert read(buffer.getvalue(), "items.csv", column="NAME").values == values


@given(items, st.booleans())
def test_json_lines_round_trip(read, values, ascii_only):
    lines = (json.dumps({"n": 1, "name": value}, ensure_ascii=ascii_only) for value in values)
    assert read("\n".join(lines), "items.jsonl", column="name").values == values


@given(items)
def test_workbook_round_trips(read, values):
    rows = [["A title"], [], ["n", "name"], *enumerate(values)]
    assert read(make_workbook(rows), "items.xlsx", column="name").values == values


@pytest.mark.parametrize("name", ["items.txt", "items.csv"])
def test_values_that_resemble_nulls_or_comments_are_data(read, name):
    values = ["NAN", "null", "007", "#", ".", "van der Berg", "None", "1.50"]
    header = "name\n" * name.endswith("csv")
    assert read(header + "\n".join(values), name).values == values


def test_case_is_preserved_without_lowercase(read):
    assert read("Ab\nÄB").values == ["Ab", "ÄB"]
    assert read("Ab\nÄB", lowercase=True).values == ["ab", "äb"]


def test_windows_code_page_is_detected_and_reported(read):
    loaded = read("\r\n".join(SPANISH * 5).encode("cp1252"))
    assert loaded.values == SPANISH * 5
    assert "1252" in loaded.summary
    assert read("Łódź".encode("cp1250"), encoding="cp1250").values == ["Łódź"]


def test_summary_reports_the_column_and_dropped_rows(read):
    summary = read("Towns\n\nname;size\nAlba;1\n;2\nBern;3\n", column="name").summary
    assert all(
        part in summary for part in ("column 'name'", "dropped 1 empty row", "skipped 1 row", "'Alba'")
    )


@pytest.mark.parametrize("footer", ["Total,6", ",\nSource: a census,\nAs of 2020,", "A note"])
def test_table_footer_is_dropped_and_reported(read, footer):
    loaded = read(f"name,size\nAlba,1\nBern,2\nCork,3\n{footer}\n", column="name")
    assert loaded.values == ["Alba", "Bern", "Cork"]
    assert "dropped the footer" in loaded.summary


def test_a_last_row_with_an_empty_cell_is_data(read):
    assert read("name,size\nAlba,1\nBern,2\nCork,\n", column="name").values[-1] == "Cork"


def test_a_column_can_be_chosen_by_number_below_skipped_rows(read):
    assert read("Towns\nsize,name\n1,Alba\n2,Bern\n", column="2", skip_rows=1).values == ["Alba", "Bern"]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ("", {}, "empty"),
        ("\n \n", {}, "empty"),
        ("name,size\na,1\nb,2\n", {}, "--column: 1 'name', 2 'size'"),
        ("name,size\na,1\nb,2\n", {"column": "nam"}, "no column 'nam'"),
        ("name,size\na,1\nb,c,2\nd,3\n", {"column": "name"}, "row 3 has 3 cells"),
        ('name,size\n"a,1\nb,2\n', {"column": "name"}, "stray double quote"),
        ('name,size\n"a,1\nb,2\nc",3\nd,4\n', {"column": "name"}, "line 2 encloses the next row"),
        ('[{"a": "x"}, {"a": "y"}', {}, "not valid JSON"),
        ('[{"a": "x"},', {}, "not valid JSON"),
        ('[{"a": "x"}] and more', {}, "not valid JSON"),
        ("@a\nAC\n+\nII\n@b\nAC\n+\nII\nGT\n", {}, "record at 'GT' is malformed"),
        ("Towns\nname,size\na,1\nb,2\n", {"column": "1"}, "may be a title"),
        ('{"a": "x"}\n{"a": \n', {}, "line 2"),
        (bytes(range(256)) * 40, {}, "not text"),
        (gzip.compress(b"a\nb\n" * 99)[:-9], {}, "damaged gzip"),
        (b"PK\x03\x04 and no more", {}, "damaged zip"),
        ("é".encode("cp1252"), {"encoding": "utf-8"}, "not utf-8"),
        ("a", {"encoding": "klingon"}, "unknown --encoding"),
        ("x" * 5000, {"form": "items"}, "limit is 4,096"),
        ("a\n" * 9000 + "x" * 5000, {}, "limit is 4,096"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_file_is_rejected_with_its_cause(read, content, options, cause):
    with pytest.raises(InputError, match=r"items\.txt") as error:
        read(content, **options)
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("name", "column", "count"),
    [
        ("surnames_freq_ge_100.csv", "surname", 25_399),
        ("world-cities.csv", "name", 34_032),
        ("qm9_smiles.txt", "smiles", 132_040),
    ],
)
def test_public_files_have_their_known_item_counts(public_data_directory, name, column, count):
    assert len(read_data(str(public_data_directory / "wild" / name), ReadOptions(column)).values) == count
