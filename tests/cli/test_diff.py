"""Tests of `bench diff`, and of the losses by character that a metric sees."""

import csv
import json
import math
import random

import pytest

import charbench
from support import get_usage_error, run_bench

METRIC = """
from charbench import hookimpl


def closing_loss(evidence):
    losses = [by_character[-2] for by_character in evidence.val_token_losses]
    assert [len(item) + 1 for item in evidence.val_items] == list(map(len, evidence.val_token_losses))
    return sum(losses) / len(losses)


@hookimpl
def register_metrics(register):
    register("closing_loss", closing_loss)
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Return a table on items in which only the closing bracket depends on a character far back."""
    directory, generator = tmp_path_factory.mktemp("diff"), random.Random(0)
    (directory / "metric.py").write_text(METRIC)

    def make_item():
        opening, closing = generator.choice(["()", "[]"])
        return f"{opening}{generator.choice('abcdefgh')}123:{closing}"

    return charbench.run(
        "ngram:order=8,4",
        train=[make_item() for _ in range(3000)],
        val=[make_item() for _ in range(300)],
        seeds=1,
        samples=0,
        plugin=directory / "metric.py",
        out=directory,
        quiet=True,
    )


def test_the_gap_lies_on_the_one_character_that_needs_a_long_context(results):
    arguments = ("diff", "ngram:order=8", "ngram:order=4", "--out", results.store.directory, "--format")
    difference = json.loads(run_bench(*arguments, "json").stdout)
    long_row, short_row = results.rows
    assert difference["difference"] == pytest.approx(long_row.val_loss - short_row.val_loss)
    assert (difference["low"], difference["high"]) == (
        results.comparisons[0].low,
        results.comparisons[0].high,
    )
    fractions = {
        (group["kind"], group["label"]): group["contribution"] / difference["difference"]
        for group in difference["groups"]
    }
    assert fractions["position", "7"] > 0.9
    assert fractions["character", ")"] + fractions["character", "]"] > 0.9
    best = difference["examples"][0]
    assert best["token_differences"][6] == pytest.approx(-math.log(2), abs=0.15)
    groups = list(csv.DictReader(run_bench(*arguments, "csv", real_process=True).stdout.splitlines()))
    assert [(group["kind"], group["label"]) for group in groups] == list(fractions)


@pytest.mark.parametrize("format", ["table", "markdown", "latex"])
def test_every_format_has_the_summary_and_the_groups(results, format):
    text = " ".join(charbench.diff("ngram:order=4", "ngram:order=8", results).render(format).split())
    assert "ngram:order=8 gains most" in text
    assert all(phrase in text for phrase in ("at position 7 of an item", "remembering", "wins most"))


def test_a_metric_sees_each_characters_loss(results):
    long_row, short_row = results.rows
    assert long_row.metrics["closing_loss"] < 0.1
    assert short_row.metrics["closing_loss"] == pytest.approx(math.log(2), abs=0.05)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("ngram", "ngram:order=4"), "ngram is 2 rows; choose from 'ngram:order=8' and 'ngram:order=4'"),
        (("ngram:order=4", "mlp"), "unknown row 'mlp'"),
        (("ngram:order=4", "ngram:order=4"), "the same row"),
    ],
)
def test_a_name_must_select_one_row(results, names, message):
    assert message in get_usage_error("diff", *names, "--out", results.store.directory)
