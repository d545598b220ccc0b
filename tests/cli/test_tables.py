"""Tests of stored tables: names, extending, joining, and runs as a DataFrame."""

import functools
import json
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import charbench
from charbench.experiment.display_names import resolve_display_names
from support import NAMES, QUICK_FLAGS, get_usage_error, make_dialogue, run_bench, run_to_table

TWO_SEED_FLAGS = (*QUICK_FLAGS, "--seeds", "2")
SETTINGS = {"data": NAMES[:200], "budget": "6steps", "seeds": 2, "tune": 0, "samples": 5, "quiet": True}


def test_a_table_name_is_accepted_by_every_command(project):
    first = run_to_table("bigram", "ngram", *TWO_SEED_FLAGS, "--name", "first try")
    run_to_table("ngram:order=2", *TWO_SEED_FLAGS)
    listing = json.loads(run_bench("tables", "--format", "json").stdout)
    assert [(entry["name"], entry["models"]) for entry in listing] == [
        ("first try", "ngram, bigram"),
        (None, "ngram:order=2"),
    ]
    assert listing[0]["verdict"] == first["verdict"]
    assert "items.txt" in listing[0]["data"]
    assert json.loads(run_bench("tables", "first try", "--format", "json").stdout) == first
    assert "No regression" in run_bench("compare", "first try", listing[0]["table"]).stdout
    assert charbench.load_model("ngram", table="first try").record.spec.options["order"] > 2
    assert charbench.load_model("ngram").record.spec.options["order"] == 2
    run_bench("report", "first try")
    assert "<title>charbench: first try" in Path("results/report.html").read_text()
    assert "Did you mean 'first try'" in get_usage_error("report", "first")
    assert "no slash" in get_usage_error("run", "ngram", "--name", "a/b")
    assert "no slash" in get_usage_error("run", "ngram", "--name", "a/")

    Path("results/tables", listing[1]["table"], "table.json").write_text("{")
    process = run_bench("tables")
    assert ("first try" in process.stdout, "damaged" in process.stderr) == (True, True)


def test_extending_trains_only_the_new_rows_on_the_stored_data(project, monkeypatch):
    first = run_to_table("bigram", *TWO_SEED_FLAGS, "--name", "first", "--label", "bigram=Bigram")
    Path("items.txt").write_text("\n".join(NAMES[300:400]))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    second = run_to_table("--extend", "../results", "ngram")
    assert {row["label"]: row["cached"] for row in second["rows"]} == {"Bigram": True, "ngram": False}
    assert (second["data"], second["name"], len(second["comparisons"])) == (first["data"], None, 1)
    assert list(Path().iterdir()) == []

    monkeypatch.chdir(project)
    (row,) = run_to_table("--extend", "first", "--seeds", "3")["rows"]
    assert [run["cached"] for run in row["runs"]] == [True, True, False]
    assert run_to_table("--extend", "first", "--data", "items.txt")["data"]["items"] == 100


def test_extending_with_other_data_takes_its_default_budget_and_keeps_a_chosen_one(project):
    many_names = {"data": NAMES, "quiet": True}
    default = charbench.run("ngram", data=NAMES[:100], seeds=1, samples=0, quiet=True)
    assert (default.budgets, charbench.run(extend=default, **many_names).budgets) == (
        ["3epochs"],
        ["7epochs"],
    )
    chosen = charbench.run(extend=default, budget="3epochs", quiet=True)
    assert charbench.run(extend=chosen, **many_names).budgets == ["3epochs"]


def test_extending_does_not_reread_a_changed_data_file(project):
    Path("play.txt").write_text(make_dialogue(3000), encoding="utf-8")
    first = charbench.run("ngram", data="play.txt", form="text", seeds=1, samples=0, quiet=True)
    Path("play.txt").write_text(make_dialogue(4000), encoding="utf-8")
    second = charbench.run(extend=first, stride=64, quiet=True)
    assert (second.data.digest, second.data.stride) == (first.data.digest, 64)
    with pytest.raises(charbench.InputError, match="--lowercase would read the table's data again"):
        charbench.run(extend=first, lowercase=True, quiet=True)


def test_joined_tables_have_the_same_verdicts_as_a_single_run(project):
    first = charbench.run("bigram", "ngram", out="a", **SETTINGS)
    second = charbench.run("mlp", "ngram", out="b", **SETTINGS)
    single_run = charbench.run("bigram", "ngram", "mlp", out="a", **SETTINGS)
    joined = charbench.load_results(first, second)
    assert [row.label for row in joined.rows] == [row.label for row in single_run.rows]
    assert (joined.comparisons, joined.verdict) == (single_run.comparisons, single_run.verdict)
    page = Path(run_bench("report", first.path, "b").stdout.strip()).read_text()
    assert "no curves" not in page
    assert page.count('aria-pressed="false" value="mlp"') > 3

    charbench.run("bigram", lr=0.001, name="slow", out="a", **SETTINGS)
    both = charbench.load_results(single_run, "slow", out="a", label={"bigram (slow)": "Slow", "mlp": "MLP"})
    assert {row.label for row in both.rows} == {
        "ngram",
        "MLP",
        "Slow",
        f"bigram ({single_run.path.parent.name})",
    }
    assert len(both.comparisons) == 6
    assert any(note.startswith("Rows differ in lr") and "0.001 for Slow" in note for note in both.notes)

    other = charbench.run("ngram", out="a", **SETTINGS | {"data": NAMES[:199]})
    assert "different data" in get_usage_error("report", first.path, other.path)
    with pytest.raises(charbench.InputError, match="--block or --stride"):
        charbench.load_results(first, replace(second, data=replace(second.data, block=9)))

    runs = charbench.load_runs("a")
    assert len(runs) == len(list(Path("a/runs").glob("*.json"))) == 10
    slow = runs[runs["lr"] == 0.001]
    assert (slow["tables"].tolist(), slow["seed"].tolist()) == ([["slow"]] * 2, [0, 1])
    mlp = next(row for row in single_run.rows if row.model == "mlp")
    assert runs[runs["variant"] == "mlp"]["val_loss"].mean() == pytest.approx(mlp.val_loss)


def test_models_defined_in_python_are_repeated_and_extended_from_python(project):
    def lookup(vocab_size, width=4):
        return nn.Sequential(nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size))

    model = charbench.Model(
        functools.partial(lookup, width=3), name="narrow", search={"width": charbench.Range(1, 4)}
    )
    first = charbench.run(lookup, model, "ngram", label={"lookup": "It's=new"}, **SETTINGS)
    repeated = eval(first.command, {**globals(), "lookup": lookup, "data": SETTINGS["data"]})
    assert [(row.label, row.val_loss) for row in repeated.rows] == [
        (row.label, row.val_loss) for row in first.rows
    ]
    assert "pass these again: lookup and narrow" in get_usage_error("run", "--extend", "results", "bigram")
    extended = charbench.run(lookup, model, "ngram:order=2", extend=first, quiet=True)
    assert [row.variant for row in extended.rows if not row.cached] == ["ngram:order=2"]


def test_a_label_is_checked_before_training_and_is_repeated(project):
    assert "names no row" in get_usage_error("run", "ngram", *TWO_SEED_FLAGS, "--label", "mlp=MLP")
    assert not Path("results/runs").exists()
    table = run_to_table(
        "ngram:order=2,3", *TWO_SEED_FLAGS, "--label", "ngram=KN", "--label", "ngram:order=3=n=3"
    )
    assert {row["label"] for row in table["rows"]} == {"KN:order=2", "n=3"}
    assert "KN:order=2" in table["verdict"]
    assert run_to_table(*shlex.split(table["command"])[2:])["verdict"] == table["verdict"]


@given(st.text(min_size=1).map(str.strip).filter(lambda name: name not in ("", "mlp")))
def test_a_display_name_may_be_any_text(name):
    assert resolve_display_names([f"mlp:a=1={name}"], ["mlp", "mlp:a=1"]) == {"mlp:a=1": name}


def test_two_rows_cannot_share_a_name():
    with pytest.raises(charbench.InputError, match="the same name"):
        resolve_display_names(["mlp=bigram"], ["bigram", "mlp"])


@pytest.mark.parametrize("variant", ["mlp", "ngram", "gru:tokenizer=bytes"])
def test_the_module_with_encode_gives_the_harnesss_losses(project, variant):
    charbench.run(variant, **SETTINGS | {"data": [*NAMES[:99], "zoë"], "seeds": 1})
    model = charbench.load_model(variant)
    tokens = torch.tensor([0, *model.encode("zoë"), 0])
    assert model.decode(tokens) == "zoë"
    if model.kind == "sequence":
        logits = model.module(tokens[None, :-1])[0]
    else:
        context = model.module.context
        logits = model.module(nn.functional.pad(tokens[:-1], (context - 1, 0)).unfold(0, context, 1))
    nats = nn.functional.cross_entropy(logits, tokens[1:], reduction="sum").item()
    assert nats == pytest.approx(sum(model.score("zoë")[0].token_losses), abs=1e-4)
    with pytest.raises(charbench.InputError, match="no token"):
        model.decode([-1])


def test_derived_weight_decay_is_noted_once_and_saved_json_is_verified(project):
    printed = run_bench(
        "run", "bigram:lr=0.02,0.04", *TWO_SEED_FLAGS, "--tune", "auto", "--format", "json"
    ).stdout
    table = json.loads(printed)
    (note,) = [note for note in table["notes"] if note.startswith("Rows differ")]
    assert all(f"{row['recipe']['weight_decay']} for {row['label']}" in note for row in table["rows"])
    relabelled = charbench.load_results(label={"bigram": "B"})
    assert [entry for entry in relabelled.notes if "Rows differ" in entry] == [note.replace("bigram", "B")]

    Path("saved.json").write_text(printed)
    assert charbench.compare("saved.json", "results").ok
    Path("saved.json").write_text(printed.replace('"lr": 0.02', '"lr": 0.03'))
    assert "checksum is wrong" in get_usage_error("tables", "saved.json")
