"""Tests of the commands that use models: list, describe, sample and score."""

import json
from pathlib import Path

import pytest

import charbench
from charbench import InputError
from support import FIXTURES, MODELS, NAMES, get_usage_error, run_bench


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    out = tmp_path_factory.mktemp("stored")
    models = ("ngram:order=2,4", "mlp", "transformer:tied=true", "tiny")
    data = {"train": NAMES[:300], "val": NAMES[300:340] + NAMES[300:305]}
    return charbench.run(
        *models,
        **data,
        plugin=FIXTURES / "tiny.py",
        budget="40steps",
        seeds=2,
        tune=0,
        samples=20,
        out=out,
        quiet=True,
    )


def load_stored_model(stored, name):
    return charbench.load_model(name, stored.store.directory)


def test_list_shows_options_and_origins():
    entries = json.loads(run_bench("list", "--plugin", FIXTURES / "tiny.py", "--format", "json").stdout)
    models = {entry["name"]: entry for entry in entries if entry["type"] == "model"}
    assert set(models) == {*MODELS, "tiny"}
    assert models["gru"]["from"].startswith("charbench-sequence")
    assert (models["tiny"]["options"], models["tiny"]["description"]) == (
        "width=8",
        "Two characters, one layer.",
    )


def test_describe_shows_each_layer_without_training(project):
    text = run_bench("describe", "hierarchical").stdout
    assert all(part in text for part in ("(1, 8, 10)", "9,248", "Parameters: 22,397", "Receptive field: 8"))
    assert not Path("results").exists()


def test_a_run_is_described_by_its_id(stored):
    row = next(row for row in stored.rows if row.model == "transformer")
    assert charbench.describe(row.runs[0].id, out=stored.store.directory).params == row.params


@pytest.mark.parametrize("name", ["ngram:order=2", "ngram:order=4", "mlp", "transformer"])
def test_scoring_val_gives_the_val_loss_of_the_best_seed(stored, name):
    scores = load_stored_model(stored, name).score(NAMES[300:340] + NAMES[300:305])
    nats = [loss for score in scores for loss in score.token_losses]
    row = next(row for row in stored.rows if row.variant.startswith(name))
    assert sum(nats) / len(nats) == pytest.approx(min(run.val_loss for run in row.runs), abs=1e-6)


def test_sample_and_score_report_the_run_id(stored, project):
    run, out_flags = load_stored_model(stored, "mlp").record.id, ("--out", stored.store.directory)
    sample_process = run_bench("sample", run, "-n", "7", "--prefix", "ma", *out_flags)
    assert run in sample_process.stderr
    assert sample_process.stdout.split() == load_stored_model(stored, "mlp").sample(7, prefix="ma")
    score_process = run_bench(
        "score", "mlp", "--file", "-", "--per-char", "--format", "csv", *out_flags, input="ab\n"
    )
    assert run in score_process.stderr
    assert [line.split(",")[1] for line in score_process.stdout.split()] == ["character", "a", "b", "(end)"]


@pytest.mark.parametrize("name", ["ngram", "transformer"])
def test_samples_satisfy_every_constraint(stored, name):
    model = load_stored_model(stored, name)
    items = model.sample(200, prefix="a", max_length=5, unique=True, new_only=True, seed=3)
    assert len(set(items)) == 200
    assert all(item[0] == "a" and len(item) <= 5 and item not in NAMES[:340] for item in items)
    assert model.sample(5) != model.sample(5, seed=1)


def test_zero_temperature_or_top_k_of_1_samples_greedily(stored):
    model = load_stored_model(stored, "ngram:order=4")
    assert len({*model.sample(9, temperature=0), *model.sample(9, top_k=1)}) == 1


def test_sample_exits_1_when_too_few_items_satisfy_the_constraints(stored):
    process = run_bench(
        "sample", "ngram:order=4", "--top-k", "1", "--unique", "--out", stored.store.directory, status=1
    )
    assert len(process.stdout.split()) == 1
    assert "only 1 of 20" in process.stderr


def test_errors_name_the_unknown_character_length_limit_or_model(stored):
    with pytest.raises(InputError, match=r"'é' \(U\+00E9\)"):
        load_stored_model(stored, "mlp").score(["rené"])
    with pytest.raises(InputError, match="takes items of up to 4,096 characters, not 4,097"):
        load_stored_model(stored, "transformer").score(["a" * 4097])
    assert "Did you mean 'mlp'?" in get_usage_error("sample", "mpl", "--out", stored.store.directory)


def test_a_plugin_file_is_imported_only_if_it_is_given(stored):
    with pytest.raises(InputError, match="give it with --plugin"):
        load_stored_model(stored, "tiny")
    assert len(charbench.load_model("tiny", stored.store.directory, FIXTURES / "tiny.py").sample(3)) == 3


def test_an_item_is_in_train_only_if_it_is_the_same_text(project):
    charbench.run("ngram:order=2", train=["CO", "cc"] * 9, val=["OC"], seeds=1, quiet=True)
    model = charbench.load_model("ngram")
    assert list(map(model.origin, ["CO", "cO", "OC", "Oc"])) == ["in train", "new", "held out", "new"]
    assert "cO" in model.sample(2000, new_only=True, max_length=2)
