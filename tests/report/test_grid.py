import csv
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from wcwidth import wcswidth

from charbench.report.grid import Grid, format_csv
from charbench.text import format_si

markup_texts = (
    st.text(st.sampled_from([*"ab_*`|<>&[]()\\~!#$@:/ ", "中"]), min_size=1).map(str.strip).filter(bool)
)


@given(markup_texts)
def test_markdown_renders_a_cell_as_literal_text(text):
    source = Grid(["item", "n"], [[text, "1"]], "lr").render("markdown")
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(source)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert [[(part.type, part.content) for part in cell] for cell in cells[2:]] == [
        [("text", text)],
        [("text", "1")],
    ]


def test_latex_has_no_active_character_from_a_cell():
    text = Grid(["item"], [["50%_&"], ["[a]\\input{x}$#^~"]], "l").render("latex")
    assert r"50\%\_\&" in text
    assert r"{[}a{]}\textbackslash{}input\{x\}\$\#\textasciicircum{}\textasciitilde{}" in text


@pytest.mark.parametrize("formula", ["=1+1", "+1", "-1+2", "@SUM(A1)", " =1"])
def test_csv_escapes_formulas_but_not_numbers(formula):
    assert list(csv.reader(format_csv(["a", "b"], [[formula, -1.5]]).splitlines()))[1] == [
        "'" + formula,
        "-1.5",
    ]


def test_a_terminal_gets_no_control_character():
    text = Grid(["item"], [["\x1b[2J\x07\u202eab\r"]], "l").render("table")
    assert not re.search("[\x1b\x07\u202e\r]", text)


def test_columns_stay_aligned_with_wide_characters():
    lines = (
        Grid(["item", "n"], [["北京市", "1"], ["😀", "22"], ["Ёж", "333"]], "lr").render("table").splitlines()
    )
    assert {wcswidth(line) for line in lines} == {11}


def test_si_format_has_three_significant_digits():
    assert list(map(format_si, (0.25, 729, 5600, 364_200, 999_600))) == [
        "0.25",
        "729",
        "5.60K",
        "364K",
        "1.00M",
    ]
