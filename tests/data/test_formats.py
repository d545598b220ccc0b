"""Each supported file format yields the clean list, or an error that says what to do."""

import bz2
import codecs
import json
import lzma
import os
import random
import shlex
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import charbench
from charbench import InputError, limits
from charbench.data.reading.cleaning import LoadedText
from charbench.data.reading.loading import read_data
from charbench.data.reading.options import ReadOptions
from data_files import (
    NGRAM_FLAGS,
    WORDS,
    format_lines,
    make_parquet,
    make_workbook,
    make_zip,
    read_content,
    wrap_in_licence,
    write_file,
    write_files,
)
from support import NAMES, get_usage_error, make_dialogue, run_bench, run_to_table

pytestmark = pytest.mark.usefixtures("project")
ROWS = [["id", "name"], *enumerate(WORDS)]
OTHER_ROWS = [["name"], ["x"], ["y"]]
FORMS = {
    "counts": ("a.txt", format_lines("{word} {n}"), {"column": "1"}),
    "counts first": ("a.txt", format_lines("{n:7} {word}"), {"column": "2"}),
    "census": ("a.txt", format_lines("{word:15}0.{n}  1.{n} {n:6}"), {"column": "1"}),
    "spaced header": ("a.txt", "word count\n" + format_lines("{word} {n}"), {"column": "word"}),
    "spaced header by number": ("a.txt", "foo bar\n" + format_lines("{word} {n}"), {"column": "1"}),
    "spaced words": ("a.txt", format_lines("{word} F {n}"), {"column": "1"}),
    "no header": ("a.txt", format_lines("{word},F,{n}"), {"column": "1"}),
    "no header, no numbers": ("a.csv", format_lines("{word};F"), {"column": "1"}),
    "no header, by flag": ("a.csv", format_lines("{word}"), {"no_header": True}),
    "header of years": ("a.csv", "name,2019,2020\n" + format_lines("{word},{n},{n}"), {"column": "1"}),
    "header like the file": ("plants.csv", "plant\n" + format_lines("{word}"), {}),
    "pipes": ("a.txt", "id|name\n" + format_lines("{n}|{word}"), {"column": "name"}),
    "long field": ("a.csv", f'name,note\n,"{"x" * 2**21}"\n' + format_lines("{word},y"), {"column": "name"}),
    "stray quotes": ("a.tsv", "name\tnote\n" + format_lines('{word}\t"{n}\n\t{n}"'), {"column": "name"}),
    "array": ("a.json", json.dumps(WORDS, indent=1), {}),
    "array by content": ("a.txt", json.dumps(WORDS), {}),
    "object": ("a.json", json.dumps({"about": "x", "words": WORDS, "more": [1]}), {"column": "words"}),
    "records": ("a.json", json.dumps({"data": [{"n": 1, "w": word} for word in WORDS]}), {"column": "w"}),
    "columns": ("a.json", json.dumps({"w": dict(enumerate(WORDS)), "n": {0: 1}}), {"column": "w"}),
    "pairs": ("a.json", json.dumps([[word, 3] for word in WORDS]), {"column": "1"}),
    "FASTA": ("a.txt", "".join(f">id, x\n{word[:1]}\n{word[1:]}\n\n" for word in WORDS), {}),
    "FASTQ": ("a.fq", format_lines("@read{n}\n{word}\n+\n@;;"), {}),
    "FASTQ with an empty read": (
        "a.txt",
        "@none\n\n+\n\n" + "".join(f"@r\n{w}\n+\n{'@' * len(w)}\n" for w in WORDS),
        {},
    ),
    "wrapped FASTQ": ("a.fq", "".join(f"@r\n{w[0]}\n{w[1:]}\n+r\n" + "@\n" * len(w) for w in WORDS), {}),
    "bzip2 -1": ("a.bz2", bz2.compress(format_lines("{word}").encode(), 1), {}),
    "escaped line ends": (
        "a.xlsx",
        make_workbook(one=[[f"{word}_x000D_"] for word in ["name", *WORDS]]),
        {"column": "name"},
    ),
    "records by id": (
        "a.json",
        json.dumps({f"id{n}": {"n": n, "w": word} for n, word in enumerate(WORDS)}),
        {"column": "w"},
    ),
    "a list in a book": ("a.txt", wrap_in_licence(format_lines("{word}")), {}),
    "Hunspell": (
        "a.dic",
        "40\n\ta comment\n"
        + format_lines("{word}/MS po:noun", WORDS[:9])
        + format_lines("{word}", WORDS[9:]),
        {},
    ),
    "Word's dictionary": ("a.dic", format_lines("{word}"), {}),
    "one empty row": (
        "a.txt",
        format_lines("{word}", WORDS[:2]) + "\n" + format_lines("{word}", WORDS[2:]),
        {},
    ),
    "bzip2": ("a.csv.bz2", bz2.compress(("name\n" + format_lines("{word}")).encode()), {}),
    "xz": ("a.xz", lzma.compress(format_lines("{word}").encode()), {}),
    "zip": (
        "a.zip",
        make_zip({"d/w.csv": "name\n" + format_lines("{word}"), "__MACOSX/d/._w": "\0", "ReadMe.pdf": "\0"}),
        {},
    ),
    "sheet": ("a.xlsx", make_workbook(one=OTHER_ROWS, two=ROWS), {"column": "name", "sheet": "Two"}),
    "hidden sheet": ("a.xlsx", make_workbook(["old"], new=ROWS, old=OTHER_ROWS), {"column": "name"}),
    "error cells": ("a.xlsx", make_workbook(one=[*ROWS, [1, "#N/A"], ["=1+1", "#REF!"]]), {"column": "name"}),
    "zipped workbook": ("a.zip", make_zip({"a.xlsx": make_workbook(one=ROWS)}), {"column": "name"}),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_format_yields_the_clean_list(form):
    name, content, options = FORMS[form]
    assert read_content(name, content, **options).values == WORDS


def test_parquet_is_read_as_items_or_running_text():
    content = make_parquet(id=range(41), text=[*WORDS, None], tags=[[1]] * 41)
    assert read_content("a.parquet", content, column="text").values == WORDS
    assert (
        read_content("a.parquet", content, column="text", form="text").value == format_lines("{word}") + "\n"
    )
    with pytest.raises(InputError, match="'tags' holds list"):
        read_content("a.parquet", content, column="tags")
    with pytest.raises(InputError, match="more than the limit of 128 MB"):
        read_content("a.parquet", make_parquet(text=["x" * 2**17] * 1100))


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_is_read_in_each_encoding(encoding):
    options = {"use_dictionary": False, "column_encoding": encoding, "row_group_size": 7}
    assert read_content("a.parquet", make_parquet(options, text=WORDS)).values == WORDS


@pytest.mark.parametrize("form", FORMS)
def test_as_text_reads_the_content_of_each_format(form):
    name, content, options = FORMS[form]
    assert read_content(name, content, **options, form="text").value.split() == WORDS


def test_a_genome_has_neither_header_nor_line_breaks():
    bases = "".join(random.Random(0).choices("ACGT", k=9000))
    assert read_content("a.fa", f">chr1 toy\n{textwrap.fill(bases, 70)}\n", form="text").value == bases


def test_line_breaks_in_cells_are_one_character_in_a_text():
    content = json.dumps([{"id": 1, "body": "a\r\nb\rc\r\n"}, {"id": 2, "body": "d"}])
    assert read_content("a.json", content, column="body", form="text").value == "a\nb\nc\nd\n"


def test_only_the_bodies_of_books_are_read():
    text = make_dialogue().rstrip() + "\n"
    book = wrap_in_licence(text)
    assert read_content("a.txt", book).value == text
    assert read_content("a.txt", (book * 2).replace("\n", "\r\n"), form="text").value == text * 2
    assert (
        read_content("a.txt", book.replace("THE", "THIS").replace("TOY", "A TOY\nIN TWO LINES")).value == text
    )
    assert read_content("a.txt", book, skip_rows=4).value == text.split("\n", 1)[1]
    assert read_content("a.py", book).value == book


@pytest.mark.parametrize(("gap", "padding"), [("_", " "), ("_", ""), (" ", "")])
def test_spaces_between_characters_are_not_data(gap, padding):
    lines = [gap.join(NAMES[start : start + 9]) for start in range(40)]
    content = "".join(f"{padding}{' '.join(line)}{padding}\n" for line in lines)
    assert read_content("a.txt", content, form="text").value == "\n".join([*lines, ""])
    assert read_content("a.txt", content, form="items").values == lines


def test_spaces_in_arithmetic_are_data():
    sums = [f"{a} + {b} = {a + b}" for a in range(5) for b in range(5)]
    assert read_content("a.txt", "\n".join(sums)).values == sums


@pytest.mark.parametrize(
    ("encoding", "sentence"),
    [
        ("euc-jp", "今日は朝から雨が降っているので、駅まで歩いて行きました。"),
        ("iso2022_jp", "今日は朝から雨が降っているので、駅まで歩いて行きました。"),
        ("koi8-r", "Сегодня с утра идёт дождь, и мы пошли на станцию пешком."),
        ("cp866", "Сегодня с утра идёт дождь, и мы пошли на станцию пешком."),
        ("iso8859-2", "Dziś od rana pada śnieg, więc są państwo zmuszeni iść pieszą ścieżką."),
    ],
)
def test_encodings_beyond_the_windows_code_pages_are_detected(encoding, sentence):
    text = f"{sentence}\n" * 20
    assert read_content("a.txt", text.encode(encoding), form="text").value == text


def test_a_dictionary_has_the_encoding_that_its_affix_file_declares():
    words = [*WORDS, "cœur"]
    files = {"fr.dic": "\n".join(["41", *words]).encode("iso8859-15"), "fr.aff": "# French\nSET ISO8859-15\n"}
    write_files(files)
    assert read_data("fr.dic", ReadOptions()).values == words
    assert read_content("fr.zip", make_zip(files)).values == words
    assert read_content("fr.dic", "\n".join(["41", *words])).values == words  # saved again as UTF-8


def test_names_with_spaces_are_not_split_from_a_count_column():
    names = [*NAMES[:300], "van der Berg"]
    assert read_content("a.txt", format_lines("{word} {n}", names), column="1").values == names
    with pytest.raises(InputError, match="line 302 lacks a number"):
        read_content("a.txt", format_lines("{word} {n}", names) + "de Vries\n", column="1")


def test_header_does_not_split_a_list_of_full_names():
    names = [f"{word} {word}son" for word in WORDS]
    for header in ("name", "full name"):
        assert read_content("a.txt", "\n".join([header, *names]), column=header).values == names


@pytest.mark.parametrize("first", ["Mexico City,MX,9", "Lima,,9", "Lima,NA,9"])
def test_a_first_row_that_only_resembles_a_header_is_data(first):
    rows = format_lines("{word},{n},{n}") if "MX" not in first else format_lines("{word},PE,{n}")
    assert read_content("a.csv", f"{first}\n{rows}", column="1").values == [first.split(",")[0], *WORDS]


def test_smiles_names_are_dropped_in_either_column_order():
    molecules = [f"{'C' * count}(=O)[O-]" for count in range(1, 12)]
    assert (
        read_content("a.smi", "SMILES Name\n" + format_lines("{word}\tan acid {n}", molecules)).values
        == molecules
    )
    with pytest.raises(InputError, match="names such as 'ZINC900'"):
        read_content("a.smi", format_lines("ZINC{n} {word}", molecules))
    assert read_content("a.smi", format_lines("ZINC{n} {word}", molecules), column="2").values == molecules


def test_markdown_is_running_text_even_if_it_is_all_tables():
    assert isinstance(read_content("a.md", format_lines("| {word} | {n} |")), LoadedText)


def test_quotes_in_tsv_are_data_unless_all_are_valid_csv_quoting():
    assert read_content("a.tsv", 'name\tn\n"Big" Al\t1\n"Bo"\t2\n', column="name").values == [
        '"Big" Al',
        '"Bo"',
    ]
    assert read_content("a.tsv", 'name\tn\n"""Big"" Al"\t1\n"Bo"\t2\n', column="name").values == [
        '"Big" Al',
        "Bo",
    ]


@pytest.mark.parametrize(
    ("form", "flag"),
    [
        *(("one empty row", flag) for flag in ({"sheet": "1"}, {"no_header": True}, {"column": "1"})),
        *(("array", flag) for flag in ({"column": "name"}, {"no_header": True})),
        ("FASTA", {"column": "1"}),
        ("pipes", {"sheet": "one"}),
        ("sheet", {"encoding": "utf-8"}),
        ("sheet", {"no_header": True}),
    ],
)
def test_flag_without_effect_is_rejected(form, flag):
    name, content, options = FORMS[form]
    with pytest.raises(InputError, match="--" + next(iter(flag)).replace("_", "-")):
        read_content(name, content, **options | flag)


def test_formula_without_stored_value_is_reported_with_its_cell():
    with pytest.raises(InputError, match="the cell B3 is a formula with no stored value"):
        read_content(
            "a.xlsx", make_workbook(one=[["id", "name"], [1, "a"], [2, "=LOWER(B2)"]]), column="name"
        )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_byte_order_mark_determines_the_encoding(encoding):
    assert read_content("a.txt", "é\n中".encode(encoding)).values == ["é", "中"]
    with pytest.raises(InputError, match="byte-order mark"):
        read_content("a.txt", "é".encode(encoding), encoding="cp1252")
    with pytest.raises(InputError, match="line 2 is not utf-8"):
        read_content("a.txt", codecs.BOM_UTF8 + "a\nPeña\n".encode("cp1252"))


def test_invalid_utf8_byte_is_reported_with_its_line():
    @given(
        st.integers(0, 50),
        st.integers(0x80, 0xFF),
        st.sampled_from(["ñu", "北京", "ёж"]),
        st.sampled_from([b"\n", b"\r\n", b"\r"]),
    )
    def check_line_number(line_count, byte, word, end):
        content = end.join([word.encode()] * line_count + [b"a" + bytes([byte])] + [word.encode()] * 2)
        with pytest.raises(InputError, match=f"line {line_count + 1} is not utf-8"):
            read_content("a.txt", content)

    check_line_number()


def test_directory_merges_its_files_and_shadows_a_data_set_name():
    write_file("names/North.txt", format_lines("{word}", WORDS[:20]))
    write_file("names/south/South.txt", format_lines("{word}", WORDS[20:]))
    write_file("names/README.md", "Some names")
    write_file("names/.git/config", "\0")
    data = run_to_table(*NGRAM_FLAGS, "--data", "names")["data"]
    assert (data["items"], "left out README.md" in data["sources"][0]) == (40, True)

    merged = run_to_table(*NGRAM_FLAGS, "--data", "names/North.txt", "--data", "names/south")
    assert merged["data"]["digest"] == data["digest"]
    assert run_to_table(*shlex.split(merged["command"])[2:])["data"] == merged["data"]
    config = charbench.load_results().path.with_name("config.toml")
    assert run_to_table("--config", config)["data"]["digest"] == data["digest"]
    assert run_to_table(*NGRAM_FLAGS)["data"]["items"] == 29_910
    assert "Suoth.txt: cannot read" in get_usage_error(
        "run", *NGRAM_FLAGS, "--data", "names/North.txt", "--data", "Suoth.txt"
    )
    with pytest.raises(InputError, match=r"Suoth\.txt: cannot read"):
        charbench.run("ngram", data=["names/North.txt", "Suoth.txt"])


def test_only_metadata_files_are_left_out_of_a_directory():
    data = ["license-plates.txt", "spreadme.txt", "thread_messages.txt"]
    metadata = [
        "README_en.txt",
        "LICENSE-MIT",
        "licence.txt",
        "_SUCCESS",
        "_committed_7",
        "dataset_info.json",
    ]
    write_files({f"d/{name}": name for name in data + metadata})
    assert read_data("d", ReadOptions()).values == data


@pytest.mark.parametrize(
    ("globs", "expected"),
    [
        (["*.py"], ["a.PY", "src/_b.py", "src/deep/readme.py", "tests/test_c.py"]),
        (["src/*.py"], ["src/_b.py"]),
        (["src/**/*.py"], ["src/_b.py", "src/deep/readme.py"]),
        (["./src/"], ["src/_b.py", "src/deep/readme.py", "src/e.txt"]),
        (["*.md", "*.txt"], ["docs/d.md", "src/e.txt"]),
        (["README.md"], ["README.md"]),
    ],
)
def test_include_chooses_the_same_files_in_a_directory_and_a_zip(globs, expected):
    names = [
        "README.md",
        "a.PY",
        "docs/d.md",
        "src/_b.py",
        "src/deep/readme.py",
        "src/e.txt",
        "tests/test_c.py",
        ".venv/f.py",
    ]
    write_files(
        {f"tree/{name}": name for name in names} | {"tree.zip": make_zip({name: name for name in names})}
    )
    for path in ("tree", "tree.zip"):
        assert read_data(path, ReadOptions(include=globs, form="items")).values == expected
    with pytest.raises(InputError, match=r"no file of data that matches \*\.rs"):
        read_data("tree", ReadOptions(include=["*.rs"]))


def test_texts_are_concatenated_but_mixed_kinds_are_rejected(monkeypatch):
    write_file("book/1.txt", make_dialogue().rstrip())
    write_file("book/2.txt", make_dialogue())
    loaded = read_data("book", ReadOptions())
    assert isinstance(loaded, LoadedText)
    assert loaded.value == make_dialogue().rstrip() + "\n" + make_dialogue()
    write_file("book/3.txt", format_lines("{word}"))
    with pytest.raises(InputError, match=r"3\.txt like a list"):
        read_data("book", ReadOptions())
    monkeypatch.setattr(limits, "MAX_DATA_BYTES", 30_000)
    with pytest.raises(InputError, match="more than the limit"):
        read_data("book", ReadOptions())
    write_file("book/notes.json", "{}")
    with pytest.raises(InputError, match="several kinds"):
        read_data("book", ReadOptions())


@pytest.mark.parametrize("text", ["x" * 300, "Some words. " * 100, "a\0b", ""])
def test_text_passed_as_a_path_is_rejected(text):
    with pytest.raises(InputError, match="put it in a list"):
        charbench.run("ngram", data=text)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_full_or_closed_stdout_gives_a_one_line_error():

    def redirect_to_full_device():
        os.dup2(os.open("/dev/full", os.O_WRONLY), 1)

    for arguments in (("tables", "--format", "json"), ("--help",)):
        completed = run_bench(*arguments, status=2, real_process=True, preexec_fn=redirect_to_full_device)
        (line,) = completed.stderr.splitlines()
        assert "cannot write the output: No space left" in line
    line = get_usage_error("run", *NGRAM_FLAGS, real_process=True, preexec_fn=lambda: os.close(1))
    assert "standard output is closed" in line
    assert run_bench("tables", real_process=True, preexec_fn=lambda: os.close(2)).stdout == ""
