"""Tests of `--baseline`."""

import csv
import json
from dataclasses import replace

import pytest

import charbench
from charbench.analysis.baselines import find_contrasts, format_change
from support import FIXTURES, QUICK_FLAGS, ROOT, get_usage_error, run_bench, run_to_table


def test_rows_keep_their_order_are_labelled_by_their_change_and_are_compared_only_with_the_baseline(project):
    arguments = ("ngram:order=1,2", "ngram:order=2:smoothing=additive", "bigram", "raises", *QUICK_FLAGS)
    arguments += ("--plugin", FIXTURES / "unruly.py", "--seeds", "2")
    table = run_to_table(*arguments, "--baseline", "ngram:order=2", status=1)
    rows = table["rows"]
    assert [row["label"] for row in rows] == [
        "order=1",
        "ngram:order=2",
        "smoothing=additive",
        "bigram",
        "raises",
    ]
    assert [(pair["a"], pair["b"]) for pair in table["comparisons"]] == [(0, 1), (2, 1), (3, 1)]
    assert [row["delta"] is None for row in rows] == [False, True, False, False, True]
    for row in (rows[0], rows[2], rows[3]):
        assert row["delta"]["value"] == pytest.approx(row["val_loss"] - rows[1]["val_loss"])
        assert row["delta"]["low"] < row["delta"]["value"] < row["delta"]["high"]
    assert rows[0]["delta"]["verdict"] == "worse"
    assert "Against ngram:order=2, val loss rises with" in table["verdict"]
    assert f"order=1 ({rows[0]['delta']['value']:+.3f})" in table["verdict"]
    assert not [note for note in table["notes"] if "ngram's order" in note]

    ablation = charbench.load_results()
    for format in ("table", "markdown", "latex"):
        assert f"{rows[0]['delta']['low']:+.3f} to {rows[0]['delta']['high']:+.3f}" in ablation.render(format)
    cells = next(csv.DictReader(ablation.render("csv").splitlines()))
    assert (float(cells["delta_low"]), cells["delta_verdict"]) == (rows[0]["delta"]["low"], "worse")

    ranked = run_to_table(*arguments, "--name", "ranked", status=1)
    stored = json.loads(
        run_bench("tables", "ranked", "--baseline", "ngram:order=2", "--format", "json").stdout
    )
    assert len(ranked["comparisons"]) == 6
    assert [(row["label"], row["delta"]) for row in stored["rows"]] == [
        (row["label"], row["delta"]) for row in rows
    ]
    assert "is ambiguous; choose from" in get_usage_error("tables", "ranked", "--baseline", "ngram")
    assert (
        "no finished row has a finished baseline"
        in charbench.load_results("ranked", baseline="raises").verdict
    )


def test_a_baseline_that_is_not_listed_is_added_and_one_that_is_spelled_otherwise_is_not(project):
    settings = {"data": "items.txt", "seeds": 1, "samples": 0, "quiet": True}
    added = charbench.run("ngram:order=2", baseline="ngram", **settings)
    order = added.rows[0].options["order"]
    assert [row.label for row in added.rows] == ["ngram", "order=2"]
    listed = charbench.run(f"ngram:order=2,{order}", baseline="ngram", **settings)
    assert [row.label for row in listed.rows] == ["order=2", f"ngram:order={order}"]
    assert f"--baseline ngram:order={order}" in listed.command
    for baseline, message in (
        ("ngram", "needs another row"),
        ("ngram:order=2,3", "is 2 variants"),
        ("x", "unknown"),
    ):
        with pytest.raises(charbench.InputError, match=message):
            charbench.run("ngram", baseline=baseline, **settings)


def test_each_size_has_its_own_baseline():
    table = charbench.load_results(ROOT / "results" / "reference" / "sizes.json")
    rows = [replace(row, is_baseline=row.model == "mlp") for row in table.rows]
    contrasts = find_contrasts(rows)
    assert len(contrasts) == len(rows) - len(table.sizes)
    assert all(rows[row].size in (rows[baseline].size, None) for row, baseline in contrasts.items())


def test_a_label_has_the_values_that_differ_even_if_only_the_baseline_states_them():
    table = charbench.load_results(ROOT / "results" / "reference" / "tree-vs-flat.json")
    rows = {row.variant: row for row in table.rows}
    plain = rows["wavenet:gated=false:residual=false:skip=false"]
    assert format_change(rows["wavenet"], plain) == "gated=true:residual=true:skip=true"
    assert format_change(rows["wavenet:gated=false:residual=false:skip=true"], plain) == "skip=true"
    assert format_change(rows["mlp"], plain) == ""
