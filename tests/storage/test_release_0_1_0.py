"""A results directory of release 0.1.0 still opens without loss. Expected values are what it printed."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest

import charbench
from charbench.experiment.settings.config import read_config
from support import FIXTURES, assert_preserved, run_bench

OLDER, NEWER = sorted(path.name for path in (FIXTURES / "release-0.1.0" / "results" / "tables").iterdir())


@pytest.fixture(autouse=True)
def copy_release(project):
    shutil.copytree(FIXTURES / "release-0.1.0" / "results", "results")


@pytest.mark.parametrize("name", [OLDER, NEWER])
def test_a_table_keeps_every_key(name):
    path = Path("results/tables", name, "table.json")
    results = charbench.load_results(path)
    assert_preserved(json.loads(results.render("json")), json.loads(path.read_text(encoding="utf-8")))
    stored_lines = path.with_suffix(".csv").read_text(encoding="utf-8").splitlines()
    for line, stored in zip(results.render("csv").splitlines(), stored_lines, strict=True):
        assert line.startswith(stored + ",")  # later releases add columns at the end
    assert (results.ok, results.flops_definition) == (name == NEWER, 1)


def test_record_keeps_every_key_and_gains_the_metrics_of_its_table():
    results = charbench.load_results()
    runs = [run for row in results.rows for run in row.runs]
    assert len(runs) == 8
    for run in runs:
        record = results.store.load_run(run.id)
        stored = json.loads(results.store.get_record_path(run.id).read_text(encoding="utf-8"))
        del stored["checksum"]
        assert_preserved(json.loads(msgspec.json.encode(record)), stored)
        for metric in ("train_seconds", "flops", "relative_speed"):
            assert getattr(record, metric) == getattr(run, metric)


@pytest.mark.parametrize(
    ("model", "expected_loss"),
    [("ngram", 2.7278601), ("bigram", 2.8348549), ("mlp", 3.1291014), ("wavenet", 2.8553132)],
)
def test_stored_model_reproduces_its_released_loss(model, expected_loss):
    assert charbench.load_model(model).score(["emma"])[0].loss == pytest.approx(expected_loss, abs=1e-5)


def test_commands_open_the_stored_results():
    assert run_bench("sample", "mlp", "-n", "3").stdout.split() == ["ddrcvftpaof", "inlgip", "lmydcjimt"]
    assert "2.7279" in run_bench("score", "ngram", "emma").stdout
    assert "No regression" in run_bench("compare", f"results/tables/{OLDER}", "results").stdout
    run_bench("report", OLDER)
    page = Path("results/report.html").read_text(encoding="utf-8")
    assert all(
        element in page for element in ("diverged", 'id="curves-tokens"', 'id="next-counts"', 'id="samples"')
    )
    assert "no curves or samples" not in page


def test_stored_table_is_scored_again_with_its_released_losses():
    stored, (rescored,) = charbench.load_results(), charbench.evaluate(quiet=True).tables
    for split in ("val_loss", "test_loss"):
        expected = [getattr(run, split) for row in stored.rows for run in row.runs]
        assert [getattr(run, split) for row in rescored.rows for run in row.runs] == pytest.approx(expected)


def test_baseline_restores_the_order_of_the_stored_config():
    ablation = charbench.load_results(baseline="bigram")
    assert [row.variant for row in ablation.rows] == list(
        read_config(ablation.path.with_name("config.toml"))["models"]
    )
    assert ablation.rows != sorted(ablation.rows, key=lambda row: row.val_loss)


def test_new_runs_change_no_stored_file():
    before = {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}
    old = charbench.load_results()
    corpus = old.store.load_corpus(old.data.digest)
    items = [item for split in corpus.splits.values() for item in corpus.decode_units(split)]
    new = charbench.run("ngram:order=3", "bigram", data=items, budget="60steps", seeds=2, tune=0, quiet=True)
    assert {path: path.read_bytes() for path in before} == before
    losses = [change for change in charbench.compare(old, new).changes if change.figure == "val_loss"]
    assert [change.change for change in losses] == pytest.approx([0, 0], abs=1e-5)


def test_setting_added_after_the_release_has_its_default():
    assert set(charbench.load_runs()["pool"].dropna()) == {"none"}
    assert charbench.load_model("bigram:pool=none").record.spec.model == "bigram"
