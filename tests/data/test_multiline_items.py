"""Items that contain line breaks are read whole from every format, and shown whole and apart."""

import csv
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from charbench.data.reading.loading import read_data
from charbench.data.reading.options import ReadOptions
from data_files import make_parquet, make_workbook, read_content
from support import NAMES, run_bench, run_to_table

pytestmark = pytest.mark.usefixtures("project")
lines = st.lists(st.sampled_from(["an", "é", "ox,", '"hi"', "5%", "so;"]), min_size=1, max_size=4).map(
    " ".join
)
poems = st.lists(st.lists(lines, min_size=1, max_size=4), min_size=2, max_size=8)


def make_csv(items, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([["id", "text"], *enumerate(items)])
    return buffer.getvalue()


WRITERS = {
    "a.csv": lambda items: make_csv(items, ","),
    "a.tsv": lambda items: make_csv(items, "\t"),
    "a.txt": lambda items: make_csv(items, ";"),
    "a.json": lambda items: json.dumps([{"id": 1, "text": item} for item in items]),
    "lines.json": lambda items: json.dumps({"id": 1, "text": [item.splitlines() for item in items]}),
    "lines.jsonl": lambda items: "\n".join(json.dumps({"text": item.splitlines(True)}) for item in items),
    "a.parquet": lambda items: make_parquet(text=items),
    "lines.parquet": lambda items: make_parquet(text=[item.splitlines() for item in items]),
    "a.xlsx": lambda items: make_workbook(
        one=[["text"], *([item.replace("\r", "_x000D_")] for item in items)]
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_items_of_several_lines_round_trip(name):
    @given(poems, st.sampled_from(["\n", "\r\n"]))
    def check_round_trip(poems, newline):
        content = WRITERS[name]([newline.join(poem) for poem in poems])
        assert read_content(name, content, column="text").values == ["\n".join(poem) for poem in poems]

    check_round_trip()


def test_items_from_python_may_have_line_breaks():
    assert read_data("x", ReadOptions(), {"x": ["a\r\nb", " c\n\n  d\n"]}).values == ["a\nb", "c\n\n  d"]


@pytest.mark.parametrize(
    ("separator", "written"),
    [
        ("%", "\n%\n"),
        ("%", "\n\n % \n\n"),
        ("blank", "\n \n\n"),
        ("<|end|>", "<|end|>"),
        (r"\n\n\n", "\n\n\n"),
    ],
)
def test_a_separator_divides_a_text_into_items(separator, written):
    @given(poems, st.booleans())
    def check_round_trip(poems, is_terminated):
        items = ["\n".join(poem) for poem in poems]
        content = written.join(items + [""] * is_terminated).replace("\n", "\r\n")
        assert read_content("a.txt", content, separator=separator).values == items

    check_round_trip()


@pytest.mark.parametrize(("gap", "separator"), [("\n", "blank"), ("\n\n", "---")])
def test_samples_and_scores_show_items_whole_and_apart(gap, separator):
    items = [f"{name} said{gap}good night" for name in NAMES[:60]]
    Path("poems.txt").write_text("\n%\n".join(items))
    flags = ("ngram:order=6", "--data", "poems.txt", "--separator", "%", "--seeds", "1", "--samples", "5")
    table = run_to_table(*flags)
    assert (table["data"]["items"], "--separator %" in table["command"]) == (60, True)
    first_lines = [f"  | {line}".rstrip() for line in table["rows"][0]["samples"][0].split("\n")]
    assert "\n".join(["Sample of ngram:order=6:", *first_lines]) in run_bench("run", *flags).stdout

    sample_flags = ("sample", "ngram", "-n", "4", "--temperature", "0.3")
    samples = [entry["item"] for entry in json.loads(run_bench(*sample_flags, "--format", "json").stdout)]
    assert all(gap in sample for sample in samples)
    assert read_content("out.txt", run_bench(*sample_flags).stdout, separator=separator).values == samples
    assert (
        read_content("out.csv", run_bench(*sample_flags, "--format", "csv").stdout, column="item").values
        == samples
    )

    body = run_bench("score", "ngram", *items[:2]).stdout.splitlines()[2:]
    assert "\n".join(line.partition("  ")[0] for line in body) == "\n\n".join(items[:2])
