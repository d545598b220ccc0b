"""A results directory of release 0.2.0 still opens without loss. Expected values are what it printed."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

import charbench
from charbench.storage.store import Store
from charbench.storage.tables import read_history
from support import FIXTURES, assert_preserved, run_bench, run_to_table

RELEASE = FIXTURES / "release-0.2.0"
PLUGIN = RELEASE / "words.py"
HISTORY = Path("results/histories/20270108-170531-00/history.json")


@pytest.fixture(autouse=True)
def copy_release(project):
    shutil.copytree(RELEASE / "results", "results")


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", ["text", "items"])
def test_a_table_keeps_every_key_cell_and_verdict(name):
    results = charbench.load_results(name)
    assert_preserved(json.loads(results.render("json")), read_json(results.path))
    stored_lines = results.path.with_suffix(".csv").read_text(encoding="utf-8").splitlines()
    for line, stored in zip(results.render("csv").splitlines(), stored_lines, strict=True):
        assert f"{line},".startswith(f"{stored},")  # later releases add columns at the end
    grid, verdict, *_ = results.path.with_suffix(".md").read_text(encoding="utf-8").split("\n\n")
    assert results.render("markdown").split("\n\n")[:2] == [grid, verdict]
    assert results.to_dataframe()["val_loss"].tolist() == [row.val_loss for row in results.rows]


def test_every_run_trial_and_history_keeps_every_key():
    store = Store("results")
    loaded = {path: store.load_run(path.stem) for path in Path("results/runs").glob("*.json")}
    loaded |= {path: store.load_trial(path.stem) for path in Path("results/trials").glob("*.json")}
    loaded[HISTORY] = read_history(HISTORY)
    assert len(loaded) == 12 + 16 + 1
    for path, value in loaded.items():
        stored = read_json(path)
        stored.pop("checksum", None)
        assert_preserved(json.loads(msgspec.json.encode(value)), stored)


@pytest.mark.parametrize(
    ("model", "text", "expected_loss"),
    [
        ("ngram:tokenizer=words", "the old café", 1.0932019),
        ("ngram:tokenizer=chars:order=3", "the old café", 1.1646194),
        ("bigram", "the old café", 1.3949122),
        ("gru", "the old café", 1.6542464),
        ("mlp", "besa", 1.8903896),
        ("ngram:order=2", "besa", 1.9577666),
    ],
)
def test_stored_model_reproduces_its_released_loss(model, text, expected_loss):
    (score,) = charbench.load_model(model, plugin=PLUGIN).score([text])
    assert score.loss == pytest.approx(expected_loss, abs=1e-5)


def test_api_lists_compares_and_relabels_the_stored_tables():
    assert [results.name for results in charbench.list_tables()] == ["items", "text"]
    runs = charbench.load_runs()
    assert runs["tokenizer"].value_counts().to_dict() == {"chars": 8, "words": 2, "bytes": 2}
    assert charbench.compare("text", "text").ok
    stored, relabelled = (charbench.load_results("text", label=label) for label in ((), {"gru": "GRU"}))
    assert relabelled.rows[-1].label == "GRU:width=6:embedding=4"
    differences = [[pair.difference for pair in table.comparisons] for table in (stored, relabelled)]
    assert differences[1] == pytest.approx(differences[0])


def test_commands_reproduce_their_released_output():
    assert "≤0.658±0.000" in run_bench("tables", "text").stdout
    assert [table["name"] for table in json.loads(run_bench("tables", "--format", "json").stdout)] == [
        "text",
        "items",
    ]
    assert run_bench("sample", "mlp", "-n", "3").stdout.split() == ["bakenalo", "kine", "ome"]
    passage = run_bench("sample", "gru", "--prefix", "the ", "--max-length", "30").stdout
    assert passage == "the belleélw cffpn\nande s.\néi \n"
    assert "1.0932" in run_bench("score", "ngram:tokenizer=words", "the old café", "--plugin", PLUGIN).stdout
    assert "Receptive field: 2 tokens" in run_bench("describe", "005cca8b32f714e9").stdout
    assert "No regression" in run_bench("compare", "items", "results").stdout


@pytest.mark.parametrize(
    ("argument", "expected_parts"),
    [
        ("text", ['id="curves-tokens"', 'id="trial-list"', 'class="passages"', "1.557±0.004"]),
        (HISTORY, ['id="history-val-loss"', "Reduce the width", "+0.3371"]),
    ],
)
def test_report_renders_the_stored_table_or_history(argument, expected_parts):
    page = Path(run_bench("report", argument).stdout.strip()).read_text(encoding="utf-8")
    assert [part for part in expected_parts if part not in page] == []
    assert "no curves or samples" not in page


def test_stored_text_table_is_scored_on_its_val_as_new_data_and_gets_a_diff():
    stored = charbench.load_results("text")
    corpus = stored.store.load_corpus(stored.data.digest)
    with pytest.raises(charbench.InputError, match="give it with --plugin"):
        charbench.evaluate("text", on=["a café"], quiet=True)
    val = "".join(corpus.decode_units(corpus.val))
    (rescored,) = charbench.evaluate("text", on=[val], plugin=PLUGIN, quiet=True).tables
    losses = {row.model: row.val_loss for row in stored.rows}
    assert [row.val_loss for row in rescored.rows] == pytest.approx([row.val_loss for row in stored.rows])
    difference = charbench.diff("gru", "bigram", quiet=True)
    assert difference.difference == pytest.approx(losses["gru"] - losses["bigram"])


def test_extending_and_joining_change_no_stored_file():
    before = {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}
    extended = run_to_table("--extend", "items", "ngram:order=3", "--tune", "0", "--name", "more")
    losses = {row["variant"]: row["val_loss"] for row in extended["rows"]}
    assert losses["ngram:order=2"] == pytest.approx(1.9322, abs=5e-5)
    assert {row.variant for row in charbench.load_results("items", "more").rows} == set(losses)
    assert {path: path.read_bytes() for path in before} == before
