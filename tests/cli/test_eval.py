"""Tests of `bench eval`. Expected losses are those of runs that had the same data and window."""

import csv
import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import charbench
from charbench.data.unknown_characters import remove_unknown_characters
from support import FIXTURES, NAMES, get_usage_error, make_dialogue, run_bench

SETTINGS = {"budget": "8steps", "tune": 0, "samples": 4, "quiet": True}
ITEM_MODELS = ("ngram:tokenizer=bytes", "gpt:keep=best")
OTHER_NAMES = [*NAMES[390:450], "mary" * 9]
LENGTHS = FIXTURES / "lengths.py"


@pytest.fixture(scope="module")
def item_table(tmp_path_factory):
    splits = {"train": NAMES[:400], "val": NAMES[500:540], "test": NAMES[540:580]}
    out = tmp_path_factory.mktemp("items")
    return charbench.run(*ITEM_MODELS, **splits, seeds=2, lowercase=True, name="first", out=out, **SETTINGS)


def list_losses(table, split="val"):
    return {row.variant: [getattr(run, f"{split}_loss") for run in row.runs] for row in table.rows}


def test_own_val_gives_the_same_losses_and_verdicts(item_table):
    (table,) = charbench.evaluate(item_table, quiet=True).tables
    for split in ("train", "val", "test"):
        assert list_losses(table, split) == list_losses(item_table, split)
    assert (table.comparisons, table.verdict) == (item_table.comparisons, item_table.verdict)
    assert [row.samples for row in table.rows] == [row.samples for row in item_table.rows]
    assert [row.cached for row in table.rows] == [False, False]
    assert all(row.cached for row in charbench.evaluate(item_table, quiet=True).tables[0].rows)


def test_another_file_gives_the_losses_of_a_run_that_had_it_as_val(item_table, project):
    out = item_table.store.directory
    Path("other.txt").write_text("\n".join(["Zoë", *OTHER_NAMES]).upper(), encoding="utf-8")
    trainings = sorted(out.glob("trainings/*"))
    arguments = ("eval", "--out", out, "--on", "other.txt", "--samples", "7", "--format", "json")
    (document,) = json.loads(run_bench(*arguments).stdout)["tables"]
    assert sorted(out.glob("trainings/*")) == trainings
    assert document["data"]["skipped_fraction"] == pytest.approx(1 / len("".join(["Zoë", *OTHER_NAMES])))
    assert document["data"]["val_in_train"] == pytest.approx(10 / 62)
    assert shlex.split(document["command"]) == [
        "bench",
        "eval",
        "first",
        "--on",
        "other.txt",
        "--samples",
        "7",
    ]

    table = charbench.load_results(out)
    assert json.loads(table.render("json")) == document
    # The other row keeps its best weights on val, so another val would change them.
    expected = charbench.run(ITEM_MODELS[0], train=NAMES[:400], val=["zo", *OTHER_NAMES], seeds=2, **SETTINGS)
    assert list_losses(expected).items() <= list_losses(table).items()
    scores = charbench.load_model("gpt", table=table).scores(["zo", *OTHER_NAMES])
    assert min(list_losses(table)["gpt:keep=best"]) == pytest.approx(scores.token_losses.mean())
    assert (item_table.judged_on, table.judged_on, len(table.rows[0].samples)) == ("test", "val", 7)
    assert "16.1% of the items are also in train" in " ".join(table.notes)
    assert charbench.diff("gpt", "ngram", table).difference == pytest.approx(-table.comparisons[0].difference)

    assert charbench.load_model("gpt", out=out).record.id in {run.id for run in item_table.rows[1].runs}
    assert "name first" in get_usage_error("eval", table.path)
    assert "extend first" in get_usage_error("run", "--extend", table.path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"on": ["ab", "c-d"]}, r"20.0% of its characters are not in the models' alphabet.*'-'"),
        ({"block": 64}, "--block is for running text"),
        ({"column": "name"}, "--column has no effect without --on"),
        ({"on": "missing.txt"}, "missing.txt"),
        ({"blocks": 64}, "Did you mean 'block'"),
    ],
)
def test_bad_input_is_refused_and_stores_nothing(item_table, settings, message):
    tables = item_table.store.list_tables()
    with pytest.raises(charbench.InputError, match=message):
        charbench.evaluate(item_table, **settings)
    assert item_table.store.list_tables() == tables


@given(st.lists(st.text("ab]^-\\\né", min_size=1), max_size=4))
def test_only_characters_outside_the_alphabet_are_removed(texts):
    texts = [*texts, "a" * 20 * sum(map(len, texts)) + "b"]
    kept, fraction = remove_unknown_characters(texts, "\n-\\]^ab")
    assert kept == [text.replace("é", "") for text in texts if text.strip("é")]
    assert fraction == "".join(texts).count("é") / len("".join(texts))


def test_unknown_capitals_get_the_advice_to_lower_them():
    with pytest.raises(charbench.InputError, match="pass --lowercase"):
        remove_unknown_characters(["Anna"], "an")


def test_blocks_give_the_losses_of_runs_with_those_blocks_or_say_why_not(project, monkeypatch):
    settings = {"data": [make_dialogue(6000)], "piece": 8, "seeds": 1, "plugin": LENGTHS, **SETTINGS}
    models = ("extensible", "lstm", "gpt", "rescaled", "fixed")
    stored = charbench.run(*models, block=16, batch_size=64, **settings)
    completed = run_bench("eval", "--block", "8,64", "--plugin", LENGTHS)
    long_table, short_table = charbench.list_tables()[:2]
    expected = charbench.run(*models[:2], block=64, batch_size=64, out="other", **settings)
    for variant, losses in list_losses(expected).items():
        assert list_losses(long_table)[variant] == pytest.approx(losses)
    assert list_losses(short_table)["gpt"] != list_losses(stored)["gpt"]
    errors = {row.model: row.error for row in long_table.rows if row.status == "too_long"}
    assert errors["gpt"] == "its parameter positions.weight was learned for 16 positions"
    assert "change if max_length is raised from 16" in errors["rescaled"]
    assert "it fails on 64 tokens" in errors["fixed"]
    gpt_line = [line for line in completed.stdout.splitlines() if line.startswith("gpt ")][-1]
    assert gpt_line.split()[1:] == [f"{list_losses(short_table)['gpt'][0]:.3f}", "block", "too", "long"]
    page = charbench.write_report()[0].read_text(encoding="utf-8")
    assert all(part in page for part in ('id="loss-block-1"', 'id="overview"', "block too long"))

    evaluations = charbench.evaluate(block=[8, 64], plugin=LENGTHS, quiet=True)
    rows = list(csv.DictReader(evaluations.render("csv").splitlines()))
    assert [row["block"] for row in rows] == ["8"] * 5 + ["64"] * 5
    assert all("val in blocks of 64" in evaluations.render(format) for format in ("markdown", "latex"))

    monkeypatch.setenv("LOGIT_SCALE", "1.1")
    (changed,) = charbench.evaluate(stride=4, plugin=LENGTHS, quiet=True).tables
    assert {row.model for row in changed.rows if "its plugin has changed" in (row.error or "")} == {
        "extensible",
        "rescaled",
        "fixed",
    }
    assert not changed.ok
