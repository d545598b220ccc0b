"""Tests of `--dataset` and `--train-fraction`. Most use count models, whose losses have a known order."""

import csv
import json
import math
import random
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import charbench
from charbench.analysis.suite_ranking import rank_suite
from charbench.analysis.verdict_text.groups import describe_overtaking
from charbench.api.running import parse_arguments
from charbench.contract import Kind
from charbench.experiment.settings.suites import divide_suite
from support import FIXTURES, NAMES, get_usage_error, make_corpus, make_text_corpus, run_bench, run_to_table

TABLE = charbench.load_results("items", out=FIXTURES / "release-0.2.0" / "results")
CONFIG = """
models = ["ngram:order=1", "ngram:order=3:smoothing=additive"]
seeds = 1
samples = 0
dataset = ["noise.txt", {data = "people.csv", column = "first", lowercase = true}]
"""


def test_each_data_set_is_studied_by_itself_and_the_suite_is_stored_extended_and_reported(project):
    generator = random.Random(0)
    Path("noise.txt").write_text(
        "\n".join("".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=9)) for _ in range(300))
    )
    Path("people.csv").write_text("first,last\n" + "".join(f"{name.upper()},x\n" for name in NAMES))
    Path("study.toml").write_text(CONFIG)
    suite = run_to_table("--config", "study.toml", "--name", "study")
    alone = charbench.run("ngram:order=1", data=NAMES, seeds=1, samples=0, out="alone", quiet=True)
    assert suite["datasets"] == ["noise", "people"]
    assert suite["tables"][1]["data"]["digest"] == alone.data.digest
    assert suite["tables"][1]["rows"][1]["val_loss"] == alone.rows[0].val_loss
    assert [(standing["mean_rank"], standing["wins"]) for standing in suite["ranking"]] == [(1.5, 1)] * 2
    assert "additive beats ngram:order=1 on people, but loses to it on noise" in suite["verdict"]

    assert json.loads(run_bench("tables", "study", "--format", "json").stdout) == suite
    listing = json.loads(run_bench("tables", "--format", "json").stdout)
    assert [entry["name"] for entry in listing] == ["study-noise", "study-people", "study"]
    stored = charbench.load_suite("study", label={"ngram:order=1": "<b>Unigram"})
    assert all("Unigram" in stored.render(format) for format in ("table", "markdown", "latex"))
    assert [row["dataset"] for row in csv.DictReader(stored.render("csv").splitlines())] == ["noise"] * 2 + [
        "people"
    ] * 2
    assert stored.load_table("people").rows[1].val_loss == alone.rows[0].val_loss
    page = charbench.write_report(label={"ngram:order=1": "<b>Unigram"})[0].read_text(encoding="utf-8")
    assert all(part in page for part in ('id="ranking"', 'id="suite-2"', '<td class="l">&lt;b&gt;Unigram'))
    assert '<th class="r">mean rank</th>' in page

    assert "results is a suite" in get_usage_error("compare", "results", "study")

    Path("noise.txt").unlink()
    extended = run_to_table("--extend", "study", "ngram:order=2", "--dataset", "items.txt")
    assert extended["datasets"] == ["noise", "people", "items"]
    assert [sum(row["cached"] for row in table["rows"]) for table in extended["tables"]] == [2, 2, 0]


def test_a_data_set_has_its_own_settings_and_title(project):
    datasets = ["a/train.txt", "b/train.txt", {"data": NAMES, "budget": "5steps", "name": "mine"}]
    experiment, _ = parse_arguments(["mlp"], {"dataset": datasets, "budget": "1epochs", "lr": 0.1})
    members = divide_suite(experiment)
    assert {title: member.budget[0] for title, member in members.items()} == {
        "a-train.txt": "1epochs",
        "b-train.txt": "1epochs",
        "mine": "5steps",
    }
    assert all(member.recipe_settings == {"lr": 0.1} for member in members.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--dataset", "items.txt", "--data", "items.txt"), "--dataset takes the place of --data"),
        (("--dataset", "items.txt", "--dataset", "./items.txt"), "two data sets are called"),
        (("--dataset", "items.txt", "--dataset", "missing.txt"), "missing.txt: cannot read"),
        (("--train-fraction", "0.5,2"), "--train-fraction cannot be '2'"),
        (("--data", "items.txt", "--train-fraction", "0.001"), "and the minimum is 100"),
    ],
)
def test_bad_input_is_refused_before_anything_is_stored(project, arguments, message):
    assert message in get_usage_error("run", "ngram", *arguments)
    assert not Path("results").exists()


@given(
    st.lists(st.lists(st.floats(0.01, 5), min_size=3, max_size=3, unique=True), min_size=1, max_size=4),
    st.sampled_from([2.0**-5, 2.0**10]),
)
def test_the_ranking_does_not_depend_on_any_data_sets_scale(losses, scale):
    def rank(columns):
        rows = [
            [
                replace(TABLE.rows[0], variant=name, val_loss=loss)
                for name, loss in zip("abc", column, strict=True)
            ]
            for column in columns
        ]
        return rank_suite([replace(TABLE, rows=table_rows, comparisons=[]) for table_rows in rows])

    ranking = rank(losses)
    assert rank([[scale * loss for loss in losses[0]], *losses[1:]]) == ranking
    for standing in ranking:
        index = "abc".index(standing.label)
        assert standing.mean_rank == sum(sorted(column).index(column[index]) + 1 for column in losses) / len(
            losses
        )
        product = math.prod(column[index] / min(column) for column in losses)
        assert standing.mean_relative_loss == pytest.approx(product ** (1 / len(losses)))


@given(st.sampled_from([make_corpus(), make_text_corpus()]), st.floats(0.01, 1), st.floats(0.01, 1))
def test_fractions_of_train_are_nested_and_keep_val_and_test(corpus, first, second):
    smaller, larger = map(corpus.take_train_fraction, sorted((first, second)))
    assert larger.train.tokens[: len(smaller.train.tokens)].tolist() == smaller.train.tokens.tolist()
    assert (smaller.val, smaller.test) == (corpus.val, corpus.test)
    assert larger.train.token_count / corpus.train.token_count == pytest.approx(max(first, second), abs=0.03)


def test_each_fraction_has_the_rows_of_a_run_on_that_subset_and_its_own_verdicts(project):
    flags = ("--data", "items.txt", "--seeds", "2", "--tune", "0", "--samples", "200")
    document = run_to_table("ngram", "bigram", *flags, "--train-fraction", "0.25,1")
    table = charbench.load_results()
    assert [row["train_fraction"] for row in document["rows"]] == [0.25, 0.25, 1, 1]
    assert [(pair.a, pair.b) for pair in table.comparisons] == [(0, 1), (2, 3)]
    assert [finding.partition(":")[0] for finding in table.findings[:2]] == [
        "At 25% of train",
        "At 100% of train",
    ]
    assert "the counts" in table.verdict
    assert "--train-fraction 0.25,1" in table.command

    corpus = table.store.load_corpus(table.data.digest)
    train, val, test = map(corpus.decode_units, corpus.splits.values())
    test.append(table.data.alphabet)  # so that the subset has the same vocabulary
    (subset,) = charbench.run(
        "ngram", train=train[:60], val=val, test=test, seeds=2, samples=200, quiet=True
    ).rows
    (row,) = (row for row in table.rows if row.label == "ngram 25%")
    assert (row.val_loss, row.overlap) == (subset.val_loss, subset.overlap)

    (rescored,) = charbench.evaluate(table, on=val, quiet=True).tables
    assert [(row.val_loss, row.overlap) for row in rescored.rows] == [
        (row.val_loss, row.overlap) for row in table.rows
    ]
    assert 'id="scaling-train-fraction-1"' in charbench.write_report(table)[0].read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("gaps", "expected"),
    [
        ((0.3, -0.1, 0.1), "No network overtakes the counts: at 100%, net is 0.100 above counts."),
        ((-0.1, 0.1, -0.2), "between 30% and 100% of train: at 100%, net is 0.200 below counts."),
        ((0.1, -0.1, -0.2), "between 10% and 30% of train: at 30%, net is 0.100 below counts."),
        ((-0.3, -0.1, -0.2), "ahead of the counts at every size: at 10%, net is 0.300 below counts."),
    ],
)
def test_the_verdict_says_from_where_the_networks_stay_ahead(gaps, expected):
    rows = [
        replace(TABLE.rows[0], variant=name, kind=kind, train_fraction=fraction)
        for fraction in (0.1, 0.3, 1.0)
        for name, kind in (("net", Kind.WINDOW), ("counts", Kind.COUNTS))
    ]
    losses = [loss for gap in gaps for loss in (2 + gap, 2)]
    (sentence,) = describe_overtaking(rows, losses, SimpleNamespace(is_significant=lambda *_: True))
    assert sentence.endswith(expected)
