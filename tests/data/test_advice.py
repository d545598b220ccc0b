"""Every flag that an error about the data advises gives the right result on the same files."""

import ast
import json
import re
import shlex
import traceback
from pathlib import Path

import pytest

from charbench import InputError
from charbench.cli.run import command
from charbench.experiment import dataset
from charbench.experiment.settings.conversion import build_experiment
from data_files import (
    WORDS,
    format_lines,
    make_parquet,
    make_workbook,
    make_zip,
    wrap_in_licence,
    write_files,
)
from support import ROOT

pytestmark = pytest.mark.usefixtures("project")
LINES = format_lines("{word}")
VERSES = [f"{word} went to town\nand came back late" for word in WORDS]
TUNES = [f"X: {number}\nK:D\n{word}|" for number, word in enumerate(WORDS)]
PARAGRAPHS = [" ".join([f"{word.title()} went to town."] * 12) for word in WORDS]
SPELLED = [f"{word}_{word}" for word in WORDS]
SPLIT_ROWS = "".join(f"{word},{'train' if index < 30 else 'val'},train\n" for index, word in enumerate(WORDS))
OWN_SPLIT = (WORDS[:30], WORDS[30:], [])
FLAG_PATTERN = re.compile(r"--[a-z][a-z-]+")


def join_lines(lines):
    return "\n".join([*lines, ""])


# Each case has its files, its flags, and the expected result of each advice: all items, a text, or three
# splits. The first file, or its directory, is the data. An advice that starts with "no" removes a flag.
CASES = {
    "columns": ({"a.csv": "id,name\n" + format_lines("{n},{word}")}, "", {"--column name": WORDS}),
    "columns as text": (
        {"a.csv": "id,name\n" + format_lines("{n},{word}")},
        "--as text",
        {"--column 2": LINES},
    ),
    "columns in a .txt": (
        {"a.txt": "id,name\n" + format_lines("{n},{word}")},
        "--as text",
        {"--column name": LINES, "--column 0": "id,name\n" + format_lines("{n},{word}")},
    ),
    "counts": (
        {"a.txt": format_lines("{word} {n}")},
        "",
        {
            "--column 1": WORDS,
            "--column 0": format_lines("{word} {n}").splitlines(),
            "--as text": format_lines("{word} {n}"),
        },
    ),
    "a missing count": (
        {"a.txt": format_lines("{word} {n}") + "de Vries\n"},
        "--column 1",
        {"--column 0": [*format_lines("{word} {n}").splitlines(), "de Vries"]},
    ),
    "Parquet": (
        {"a.parquet": lambda: make_parquet(n=range(40), text=WORDS)},
        "--as text",
        {"--column text": LINES},
    ),
    "JSON Lines": (
        {"a.jsonl": join_lines(json.dumps({"n": 1, "text": verse}) for verse in VERSES)},
        "--as text",
        {"--column text": join_lines(VERSES)},
    ),
    "JSON lists": ({"a.json": json.dumps({"words": WORDS, "tags": ["x"]})}, "", {"--column words": WORDS}),
    "JSON records beside a list": (
        {"a.json": json.dumps({"poems": [{"n": 1, "text": verse} for verse in VERSES], "tags": ["x"]})},
        "--column poems",
        {"--column text": VERSES},
    ),
    "equal column names": (
        {"a.csv": "w,w\n" + format_lines("{n},{word}")},
        "--column w",
        {"--column 2": WORDS},
    ),
    "a name without a header": (
        {"a.csv": format_lines("{word},x")},
        "--column w --no-header",
        {"--column 1": WORDS},
    ),
    "a column of a list": ({"a.txt": LINES}, "--column name", {"no --column": WORDS}),
    "a possible header": (
        {"a.csv": "voornaam\n" + LINES},
        "",
        {"--column voornaam": WORDS, "--no-header": ["voornaam", *WORDS]},
    ),
    "a table's title": (
        {"a.csv": "Towns\nid,name\n" + format_lines("{n},{word}")},
        "--column 2",
        {"--column name": WORDS, "--skip-rows 1": WORDS},
    ),
    **{
        f"a list's title {title!r}": (
            {"a.txt": title + LINES},
            "",
            {f"--skip-rows {count}": WORDS, "--column 0": [*filter(None, title.split("\n")), *WORDS]},
        )
        for title, count in (
            ("made by nobody\n2001.02.03\n\n", 3),
            ("# First names\n# 2020\n", 2),
            ("Names\n\n", 2),
        )
    },
    "a title in a book": (
        {"a.txt": wrap_in_licence("Names\n\n" + LINES)},
        "",
        {"--skip-rows 5": WORDS, "--column 0": ["Names", *WORDS]},
    ),
    "named molecules": (
        {"a.smi": "".join(f"ZINC{count} {'C' * count}\n" for count in range(1, 30))},
        "",
        {"--column 2": ["C" * count for count in range(1, 30)]},
    ),
    "sheets": (
        {"a.xlsx": lambda: make_workbook(one=[["name"], *zip(WORDS)], two=[["name"], ["x"]])},
        "",
        {"--sheet one": WORDS},
    ),
    "a hidden sheet": (
        {"a.xlsx": lambda: make_workbook(["old"], new=[], old=[["name"], *zip(WORDS)])},
        "",
        {"--sheet old": WORDS},
    ),
    "a genome": ({"a.fa": ">chr1\n" + "ACGTTGCA\n" * 600}, "", {"--as text": "ACGTTGCA" * 600}),
    "a long cell": ({"a.json": json.dumps([{"text": "ab\r\n" * 2000}])}, "", {"--as text": "ab\n" * 2000}),
    "paragraphs": (
        {"a.txt": join_lines(PARAGRAPHS)},
        "",
        {"--as text": join_lines(PARAGRAPHS), "--as items": PARAGRAPHS},
    ),
    "spaced characters": (
        {"a.txt": join_lines(map(" ".join, SPELLED))},
        "",
        {"--as text": join_lines(SPELLED), "--as items": SPELLED},
    ),
    "sayings": (
        {"a.txt": "\n%\n".join(VERSES)},
        "",
        {"--separator %": VERSES, "--as text": "\n%\n".join(VERSES)},
    ),
    "sayings as items": ({"a.txt": "\n* * *\n".join(VERSES)}, "--as items", {"--separator '* * *'": VERSES}),
    "tunes": (
        {"a.abc": "\n\n".join(TUNES)},
        "",
        {"--separator blank": TUNES, "--as text": "\n\n".join(TUNES)},
    ),
    "stanzas": (
        {"a.txt": "\n\n".join(VERSES)},
        "",
        {
            "--separator blank": VERSES,
            "--as text": "\n\n".join(VERSES),
            "--as items": "\n".join(VERSES).split("\n"),
        },
    ),
    "a separator for a table": ({"a.csv": "name\n" + LINES}, "--separator ,", {"no --separator": WORDS}),
    "a glob for a file": ({"a.txt": LINES}, "--include '*.txt'", {"no --include": WORDS}),
    "a source tree": (
        {"d/a.py": LINES, "d/docs/b.md": LINES.upper(), "d/README.md": "x"},
        "",
        {"--include '*.py'": LINES, "--include '*.md'": LINES.upper()},
    ),
    "a zip in a directory": (
        {"d/a.zip": lambda: make_zip({"a.txt.gz": LINES, "b.csv": "name\n" + LINES.upper()})},
        "",
        {"--include '*.txt'": WORDS},
    ),
    "a text beside a list": (
        {"d/a.txt": "\n\n".join(PARAGRAPHS), "d/b.txt": LINES},
        "",
        {"--as text": "\n\n".join(PARAGRAPHS) + "\n" + LINES, "--as items": PARAGRAPHS + WORDS},
    ),
    "an unnamed shard": (
        {"d/train.txt": join_lines(WORDS[:30]), "d/dev.txt": join_lines(WORDS[30:]), "d/extra.txt": "x"},
        "",
        {"--include '*dev*' --include '*train*'": OWN_SPLIT, "--split distinct": [*WORDS, "x"]},
    ),
    "an unknown name of a split": (
        {"d/train.txt": join_lines(WORDS[:30]), "d/testa.txt": join_lines(WORDS[30:])},
        "",
        {"--train d/train.txt --val d/testa.txt": OWN_SPLIT, "--split distinct": WORDS},
    ),
    "mixed encodings": (
        {"d/a.txt": join_lines([*WORDS, "cœur"]).encode("iso8859-15"), "d/b.txt": "sœur"},
        "",
        {"--encoding iso8859-15": [*WORDS, "cœur", "sœur"]},
    ),
    "no train label": (
        {"a.csv": "name,split,other\n" + SPLIT_ROWS.replace(",train", ",learn").replace(",val", ",test")},
        "--column name",
        {"--split distinct": WORDS},
    ),
    "an unknown label": (
        {"a.csv": f"name,split,other\n{SPLIT_ROWS}x,extra,train\n"},
        "--column name",
        {"--split-column split": OWN_SPLIT, "--split distinct": [*WORDS, "x"]},
    ),
    "an unknown label in a text": (
        {"a.csv": f"name,split,other\n{SPLIT_ROWS}x,extra,train\n"},
        "--column name --as text",
        {"--split-column split": LINES, "--split ordered": LINES + "x\n"},
    ),
    "two splits": (
        {"a.csv": f"name,a_split,b_split\n{SPLIT_ROWS}"},
        "--column name",
        {"--split-column a_split": OWN_SPLIT},
    ),
    "a wrong encoding": (
        {"a.txt": join_lines([*WORDS, "Peña"]).encode("cp1252")},
        "--encoding utf-8",
        {"no --encoding": [*WORDS, "Peña"]},
    ),
    "an unknown encoding": ({"a.txt": LINES}, "--encoding klingon", {"--encoding utf-8": WORDS}),
    "a byte-order mark": ({"a.txt": LINES.encode("utf-16")}, "--encoding cp1252", {"no --encoding": WORDS}),
    "UTF-16 taken for UTF-8": (
        {"a.txt": LINES.encode("utf-16-le")},
        "--encoding utf-8",
        {"--encoding utf-16-le": WORDS},
    ),
    "control characters": (
        {"a.txt": LINES.replace("a", "\x01").encode() + b"\xe9"},
        "",
        {"--encoding cp1252": [*LINES.replace("a", "\x01").split(), "é"]},
    ),
    "two encodings": (
        {"a.txt": join_lines([*WORDS, "cœur"]).encode("iso8859-15")},
        "",
        {"--encoding iso8859-15": [*WORDS, "cœur"]},
    ),
    "a block for a table": ({"a.csv": "name\n" + LINES}, "--block 8", {"--as text": LINES}),
    "a shuffled text": ({"a.md": LINES}, "--split lecture", {"no --split": LINES, "--as items": WORDS}),
}


def load(path, flags):
    context = command.make_context("run", flags if "--train" in flags else ["--data", path, *flags])
    settings = {name: value for name, value in context.params.items() if value}
    return dataset.load_data(build_experiment(settings), {})[0]


def get_error(name):
    files, flags, _ = CASES[name]
    write_files({file: content() if callable(content) else content for file, content in files.items()})
    path, flags = next(iter(files)).partition("/")[0], shlex.split(flags)
    with pytest.raises(InputError) as error:
        load(path, flags)
    return error.value, path, flags


@pytest.mark.parametrize("name", CASES)
def test_each_advised_flag_gives_the_right_result(name):
    error, path, flags = get_error(name)
    results = CASES[name][2]
    assert set(FLAG_PATTERN.findall(str(error))) - {"--data", *flags} <= set(
        FLAG_PATTERN.findall(" ".join(results))
    )
    for advice, expected in results.items():
        words = shlex.split(advice)
        if words[0] == "no":
            index = flags.index(words[1])
            corpus = load(path, flags[:index] + flags[index + 2 :])
        else:
            assert words[0] in str(error)
            corpus = load(path, flags + words)
        splits = corpus.splits.values()
        if isinstance(expected, str):
            assert "".join(corpus.tokenizer.decode(split.tokens) for split in splits) == expected, advice
        elif isinstance(expected, tuple):
            assert [set(corpus.decode_units(split)) for split in splits] == list(map(set, expected)), advice
        else:
            items = [item for split in splits for item in corpus.decode_units(split.expand_repeats())]
            assert sorted(items) == sorted(expected), advice


def test_every_error_that_advises_a_flag_has_a_case(monkeypatch, project):
    raised = set()
    for number, name in enumerate(CASES):
        (project / str(number)).mkdir()
        monkeypatch.chdir(project / str(number))
        error = get_error(name)[0]
        while error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raised.add((Path(frame.filename).name, frame.lineno))
            error = error.__context__
    advising = {
        (path.name, node.lineno)
        for path in [*(ROOT / "harness/charbench/data/reading").glob("*.py"), Path(dataset.__file__)]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Raise)
        and re.search(r"--|\{flag|hint|_MESSAGE|join\(choices", ast.unparse(node), re.IGNORECASE)
    }
    assert len(advising) > 25
    assert advising - raised == set()
