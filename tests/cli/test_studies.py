"""Tests of searches, added seeds and multiple sizes, through the command."""

import json
from pathlib import Path
from statistics import stdev

import pytest

import charbench
from support import FIXTURES, NAMES, run_bench, run_to_rows, run_to_table

COMMON_FLAGS = (
    "--plugin",
    FIXTURES / "copies.py",
    "--data",
    "items.txt",
    "--budget",
    "10steps",
    "--samples",
    "20",
)


def test_the_default_search_ignores_plugin_rates_and_keeps_user_rates(project):
    arguments = (
        "no-rates",
        "low-rates",
        "low-rates:lr=0.002",
        "no-rates:recipe=lecture",
        *COMMON_FLAGS,
        "--seeds",
        "1",
    )
    table = run_to_table(*arguments)
    by_name = {row["variant"]: row for row in table["rows"]}
    plain, low, explicit, lecture = (by_name[name] for name in arguments[:4])
    assert (plain["val_loss"], plain["recipe"], plain["trials"]) == (
        low["val_loss"],
        low["recipe"],
        low["trials"],
    )
    rates = sorted(trial["settings"]["lr"] for trial in low["trials"])
    assert rates[0] < low["recipe"]["lr"] < rates[-1]
    assert {trial["split"] for trial in low["trials"]} == {"held-out train"}
    assert (explicit["recipe"]["lr"], explicit["trials"], explicit["rates_from"]) == (0.002, [], "user")
    assert (lecture["recipe"]["lr"], lecture["recipe"]["weight_decay"], lecture["trials"]) == (0.1, 0, [])
    assert (table["comparisons"][0]["split"], table["comparisons"][0]["reason"]) == ("val", "small")

    corrupt_path = next(Path("results/trials").glob("*.json"))
    corrupt_path.write_text(corrupt_path.read_text().replace('"loss":', '"loss":1'))
    repeated = run_to_rows(*arguments)
    assert [trial["cached"] for row in repeated.values() for trial in row["trials"]].count(False) == 1
    assert all(
        row["cached"] and row["val_loss"] == by_name[name]["val_loss"] for name, row in repeated.items()
    )

    text = " ".join(
        run_bench("run", *arguments[:2], *COMMON_FLAGS, "--seeds", "1", "--tune", "0").stdout.split()
    )
    assert "rates that the models' own plugins state: low-rates 0.0001." in text
    assert "rates that are the optimizer's default: no-rates 0.01." in text


def test_the_short_search_is_independent_of_val_and_trains_a_fraction_of_a_long_budget(project):
    settings = {"train": NAMES[:200], "budget": "1700steps", "seeds": 1, "samples": 0, "quiet": True}
    first, second = (
        charbench.run("bigram", val=val, **settings).rows[0] for val in (NAMES[:9], NAMES[20:25])
    )
    assert (first.trials, first.recipe) == (second.trials, second.recipe)
    assert {trial.share for trial in first.trials} == {0.25}


def test_a_row_whose_trials_all_time_out_is_not_trained(project):
    process = run_bench(
        "run",
        "hangs",
        "--plugin",
        FIXTURES / "unruly.py",
        *COMMON_FLAGS,
        "--timeout",
        "1",
        "--jobs",
        "3",
        status=1,
    )
    (row,) = charbench.load_results().rows
    assert [trial.status for trial in row.trials] == ["timeout"] * 3
    assert "hangs timeout: killed at the timeout of 1 s" in process.stdout
    assert len({Path(run.log).read_text().partition("\n")[2] for run in row.runs}) == 1


def test_sizes_are_matched_again_for_each_option_that_is_tried(project):
    fixed = ("--lr", "0.02", "--weight-decay", "0.1", "--seeds", "1")
    row = run_to_rows("deep", *COMMON_FLAGS, *fixed, "--match-params", "6000", "--tune", "5")["deep"]
    widths = {trial["settings"]["depth"]: trial["settings"]["width"] for trial in row["trials"]}
    # 27 tokens: the table and the head have 81 w + 27 parameters, and each layer has 4 w² + 2 w.
    assert widths == {
        depth: min(range(1, 99), key=lambda w: abs(81 * w + 27 + depth * (4 * w * w + 2 * w) - 6000))
        for depth in (1, 2, 4)
    }
    assert row["matched"] == {"width": widths[row["tuned"]["depth"]]}
    assert row["params"] == pytest.approx(6000, rel=0.05)


def test_seeds_are_added_to_the_noisy_row_alone_and_metrics_get_spreads_and_verdicts(project):
    text = run_bench("run", "ngram", "wild", *COMMON_FLAGS, "--tune", "0", "--seeds", "auto").stdout
    results = charbench.load_results()
    counts, noisy = results.rows
    assert counts.seeds == 3 < noisy.seeds
    assert [run.seed for run in noisy.runs] == list(range(noisy.seeds))
    assert noisy.spread["length"] == pytest.approx(stdev(run.metrics["length"] for run in noisy.runs))
    assert f"{noisy.test_loss:.3f}±{noisy.spread['test_loss']:.3f}" in text
    assert f"{noisy.metrics['length']:.4g}±" in text
    assert [pair.figure for pair in results.comparisons] == ["loss", "length"]
    assert f"3 to {noisy.seeds} seeds" in text


def test_each_size_and_budget_has_its_own_rows_verdicts_and_chart(project):
    arguments = (
        "no-rates",
        "deep",
        "ngram",
        *COMMON_FLAGS,
        "--budget",
        "40steps",
        "--match-params",
        "4K,0.5k",
    )
    table = run_to_table(*arguments, "--tune", "0", "--seeds", "2")
    row_groups = [(row["size"], row["budget"]) for row in table["rows"]]
    groups = [(size, budget) for size in (500, 4000) for budget in ("10steps", "40steps")]
    assert row_groups == [group for group in groups for _ in "ab"] + [(None, None)]
    loss_pairs = [(pair["a"], pair["b"]) for pair in table["comparisons"] if pair["figure"] == "loss"]
    assert sorted(loss_pairs) == sorted([(n, n + 1) for n in (0, 2, 4, 6)] + [(n, 8) for n in range(8)])
    assert sorted(multiple["cost"] for multiple in table["multiples"]) == ["flops"] * 4 + ["params"] * 4
    assert table["findings"][0].startswith("At 500/10steps: ")

    results = charbench.load_results()
    assert json.loads(results.render("json")) == table
    assert len(charbench.compare(results, results).changes) >= 3 * len(row_groups)
    assert max(map(len, results.render().splitlines())) <= 100
    page = charbench.write_report(results)[0].read_text()
    for name in ("scaling-params-2", "scaling-flops-2", "multiples-2"):
        assert f'id="{name}"' in page
    assert '"type":"log"' in page.partition('"scaling-params-1":')[2].partition('"scaling-params-2":')[0]
