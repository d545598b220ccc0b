"""Tests of verdicts and their wording on synthetic losses."""

import math
import re
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from charbench.analysis.row_comparison import ComparisonSettings, RowComparator
from charbench.analysis.scaling import find_first_crossing
from charbench.api.running import parse_arguments
from charbench.contract import Kind
from charbench.data.corpus import ScoringUnits
from charbench.report.cost_multiples import build_multiple_grids
from charbench.report.notes import find_tie_markers
from charbench.schema.spec import DataForm, Status


def make_row(
    name,
    losses,
    metric=None,
    item_offset=0.0,
    size=None,
    budget="1epochs",
    flops=None,
    kind=Kind.WINDOW,
    engines=("eager",),
    device="cpu",
):
    """Return a stub row. `losses` and `metric` are per seed; `item_offset` varies the loss by item."""
    label = f"{name} {size} {budget}" if size else name
    runs = [
        SimpleNamespace(id=f"{label} {budget} {seed}", engine=engines[seed % len(engines)])
        for seed in range(len(losses))
    ]
    return SimpleNamespace(
        **{"label": label, "architecture": name, "seeds": len(losses), "runs": runs},
        is_count_model=kind is Kind.COUNTS,
        overfitted=False,
        is_baseline=False,
        train_fraction=1.0,
        **{"size": size, "params": size, "budget": budget, "flops": flops, "val_loss": np.mean(losses)},
        **{
            "losses": losses,
            "item_offset": item_offset,
            "metric": metric,
            "device": device,
            "status": Status.OK,
        },
    )


def compare_rows(*rows, item_count=400, higher_is_better=False, form=DataForm.ITEMS, **settings):
    ones, signs = np.ones(item_count, int), np.resize([1.0, -1.0], item_count)
    if form is DataForm.TEXT:
        signs = np.sort(signs)  # one row is better in the first half, and the other in the second
    unit_losses = {}
    for row in rows:
        for seed, run in enumerate(row.runs):
            unit_losses[run.id] = row.losses[seed] + row.item_offset * signs
            run.metrics = {"valid": row.metric and row.metric[seed]}
    experiment, _ = parse_arguments((), {"budget": "1epochs", **settings})
    grouping = experiment.sizes, list(experiment.budget), experiment.seed_counts
    comparison_settings = ComparisonSettings(
        "val", ScoringUnits(np.arange(item_count), ones, ones), form, *grouping, {"valid": higher_is_better}
    )
    return RowComparator(list(rows), comparison_settings, lambda run: unit_losses[run.id]).compare_rows()


def list_markers(result):
    return find_tie_markers(SimpleNamespace(comparisons=result.comparisons, has_baseline=False))


def make_stable_values(loss):
    return [loss - 0.001, loss, loss + 0.001]


def test_a_high_variance_row_is_noisy_and_is_not_tied_with_the_best():
    result = compare_rows(
        make_row("best", make_stable_values(2.517)),
        make_row("second", make_stable_values(2.7)),
        make_row("wild", [3.0, 6.0, 15.336]),
    )
    assert result.verdict == (
        "best leads: its val loss is 0.183 below that of second (95% interval 0.181 to 0.185). "
        "wild ranks lower, but the seeds are too few or too noisy for a verdict."
    )
    assert [(pair.reason, pair.needs_more) for pair in result.comparisons] == [
        (None, None),
        ("noisy", "seeds"),
        ("noisy", "seeds"),
    ]
    assert list_markers(result) == {2: "?"}


@pytest.mark.parametrize(("row_count", "expected_pair_count"), [(100, 100 * 99 // 2), (101, 100 + 99)])
def test_a_very_long_table_lists_only_the_pairs_with_the_best_and_with_neighbours(
    row_count, expected_pair_count
):
    result = compare_rows(
        *(
            make_row(f"r{index}", make_stable_values(2 + index // 2 / 10 + index % 2 / 1e4))
            for index in range(row_count)
        )
    )
    assert len(result.comparisons) == expected_pair_count
    assert list_markers(result) == dict.fromkeys(range(1, row_count, 2), "~")
    assert any("are listed" in finding for finding in result.findings) == (row_count > 100)


def test_a_small_difference_is_a_tie_with_reason_small():
    result = compare_rows(
        make_row("a", make_stable_values(2.0)),
        make_row("b", make_stable_values(2.0005)),
        make_row("c", make_stable_values(2.1)),
    )
    assert result.verdict == (
        "On val loss, a and b are too close to call, as any difference is small; a beats the rest."
    )
    assert (result.comparisons[0].reason, list_markers(result)) == ("small", {1: "~"})


def test_too_few_items_are_the_limiting_factor_instead_of_seeds():
    result = compare_rows(
        make_row("a", make_stable_values(2.0)),
        make_row("b", make_stable_values(2.05), item_offset=0.3),
        item_count=10,
    )
    assert result.verdict == "On val loss, a leads b, but val is too small for a verdict."
    assert (result.comparisons[0].reason, result.comparisons[0].needs_more) == ("noisy", "items")


def test_with_one_seed_a_large_difference_is_noisy_and_a_duplicate_is_small():
    result = compare_rows(
        make_row("a", [2.0], item_offset=0.1), make_row("copy", [2.0], item_offset=0.1), make_row("b", [3.0])
    )
    assert list_markers(result) == {1: "~", 2: "?"}
    assert "seed variance is unknown" in result.verdict


@given(st.lists(st.tuples(st.floats(2, 2.2), st.sampled_from([0, 0.001, 0.02, 1])), min_size=2, max_size=6))
def test_the_best_row_is_never_tied_with_one_below_a_row_that_it_beats(means_and_spreads):
    rows = [
        make_row(f"m{index}", [mean - spread, mean, mean + spread])
        for index, (mean, spread) in enumerate(sorted(means_and_spreads))
    ]
    rows.sort(key=lambda row: row.val_loss)
    result = compare_rows(*rows, item_count=20)
    beaten = [pair.b for pair in result.comparisons if pair.a == 0 and pair.verdict != "too_close"]
    tied = re.findall(r"m\d", "".join(re.findall("loss, (.*) are too close", result.verdict)))
    assert set(tied) <= {row.label for row in rows[: min(beaten, default=len(rows))]}
    assert ("is best" in result.verdict) == (len(beaten) == len(rows) - 1)
    assert all((pair.reason is None) == (pair.verdict != "too_close") for pair in result.comparisons)


@pytest.mark.parametrize(
    ("higher_is_better", "verdict", "expected_text"),
    [
        (False, "better", "a is lowest: its valid is 0.4 below"),
        (True, "worse", "b is highest: its valid is 0.4 above"),
    ],
)
def test_a_metric_gets_verdicts_among_the_rows_that_have_it(higher_is_better, verdict, expected_text):
    rows = [
        make_row("a", make_stable_values(2), make_stable_values(0.5)),
        make_row("none", make_stable_values(3)),
        make_row("b", make_stable_values(4), make_stable_values(0.9)),
    ]
    result = compare_rows(*rows, higher_is_better=higher_is_better)
    assert [(pair.figure, pair.a, pair.b) for pair in result.comparisons[2:]] == [
        ("loss", 1, 2),
        ("valid", 0, 2),
    ]
    assert (result.comparisons[3].difference, result.comparisons[3].verdict) == (pytest.approx(-0.4), verdict)
    assert result.findings[0].startswith(expected_text)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_metric_verdicts_are_independent_of_scale_and_of_outlier_rows(scale):
    values = {
        "a": make_stable_values(1.0),
        "b": make_stable_values(1.5),
        "c": [1.0, 1.4, 1.9],
        "zero": [0.0] * 3,
        "nil": [0.0] * 3,
    }
    rows = [
        make_row(name, make_stable_values(2), [value * scale for value in seed_values])
        for name, seed_values in values.items()
    ]
    result = compare_rows(
        *rows,
        make_row("huge", make_stable_values(2), [1e50, 2e50, 9e50]),
        make_row("vast", make_stable_values(2), [1e300, 1.0, 1.0]),
    )
    reasons = {(pair.a, pair.b): pair.reason for pair in result.comparisons if pair.figure == "valid"}
    assert (reasons[0, 1], reasons[0, 2], reasons[3, 4], reasons[0, 5]) == (None, "noisy", "small", "noisy")
    assert all(math.isfinite(pair.high) for pair in result.comparisons)


SIZES = (1000, 10_000, 100_000)


def make_size_series(name, losses):
    return [
        make_row(name, make_stable_values(loss), size=size) for size, loss in zip(SIZES, losses, strict=True)
    ]


def test_each_size_gets_a_verdict_and_a_reversal_is_reported():
    counts = make_row("counts", [2.15] * 3, budget=None, kind=Kind.COUNTS)
    rows = [*make_size_series("flat", (2.2, 2.14, 2.1)), *make_size_series("steep", (2.4, 2.1, 1.8)), counts]
    result = compare_rows(*rows, match_params="1K,10K,100K")
    assert {(pair.a, pair.b) for pair in result.comparisons} == {(0, 3), (1, 4), (2, 5)} | {
        (index, 6) for index in range(6)
    }
    assert result.verdict == (
        "On val loss, flat is best at 1K parameters; steep is best at 10K and 100K parameters."
    )
    assert result.findings[3:] == [
        "counts, which was not resized, beats the leader at 1K parameters.",
        "The order changes: flat beats steep at 1K parameters, but loses to it at 10K and 100K parameters.",
    ]
    assert [(reversal.first, reversal.second) for reversal in result.reversals] == [((0, 3), (4, 1))]


def test_a_model_with_a_third_of_the_efficiency_has_a_parameter_multiple_of_three():
    def compute_losses(efficiency):
        return [3 - 0.1 * math.log(size * efficiency) for size in SIZES]

    rows = [
        *make_size_series("good", compute_losses(1)),
        *make_size_series("wasteful", compute_losses(1 / 3)),
    ]
    result = compare_rows(*rows, match_params="1K,10K,100K")
    small, middle, large = result.multiples
    for multiple in (small, middle):
        assert (multiple.architecture, multiple.cost, multiple.times) == (
            "wasteful",
            "params",
            pytest.approx(3),
        )
        # Three seeds that are 0.001 apart give an interval of ±0.00227 nats, at 0.1 nats for a factor of e.
        assert (multiple.low, multiple.high) == pytest.approx(
            (3 * math.exp(-0.0227), 3 * math.exp(0.0227)), rel=1e-3
        )
    assert (large.reached, large.times, large.low, large.high) == (False, None, 1, None)
    assert result.findings[-1] == "No two models clearly change places."

    table = SimpleNamespace(
        rows=rows, multiples=result.multiples, sizes=SIZES, budgets=["1epochs"], train_fractions=[]
    )
    ((_, grid),) = build_multiple_grids(table)
    assert grid.headers == ["model", "at 1K", "at 10K", "at 100K"]
    assert grid.rows == [["good", *["best"] * 3], ["wasteful", *["3.0 (2.9 to 3.1)"] * 2, ">1.0"]]


def test_compute_is_matched_over_the_budgets_by_each_models_own_flops():
    cases = [
        ("a", "1epochs", 2.2, 1e9),
        ("a", "4epochs", 2.0, 4e9),
        ("b", "1epochs", 2.3, 5e9),
        ("b", "4epochs", 2.1, 20e9),
    ]
    rows = [
        make_row(name, make_stable_values(loss), budget=budget, flops=flops)
        for name, budget, loss, flops in cases
    ]
    result = compare_rows(*rows, budget="1epochs,4epochs")
    assert len(result.comparisons) == 6
    assert [(multiple.cost, multiple.best, multiple.times) for multiple in result.multiples] == [
        ("flops", 0, pytest.approx(10)),
        ("flops", 1, None),
    ]


@given(st.lists(st.floats(-1, 1), min_size=2, max_size=5))
def test_a_crossing_is_never_extrapolated(gaps):
    costs = 3.0 ** np.arange(len(gaps))
    crossing = find_first_crossing(costs, np.array(gaps))
    assert (crossing is None) == (gaps[0] <= 0 or min(gaps) > 0)
    if crossing:
        assert np.interp(math.log(crossing), np.log(costs), gaps) == pytest.approx(0, abs=1e-9)


def test_a_lead_that_depends_on_the_half_of_the_text_gets_no_verdict_and_no_more_seeds():
    rows = make_row("a", [2.0] * 3), make_row("b", [2.05] * 3, item_offset=0.1)
    assert compare_rows(*rows, item_count=56).comparisons[0].verdict == "better"
    result = compare_rows(*rows, item_count=56, form=DataForm.TEXT, seeds="auto")
    assert (result.comparisons[0].reason, result.comparisons[0].needs_more) == ("noisy", "items")
    assert compare_rows(*rows, item_count=8, form=DataForm.TEXT).comparisons[0].needs_more == "items"


def test_a_verdict_on_text_names_its_scope():
    result = compare_rows(
        make_row("a", make_stable_values(2)), make_row("b", make_stable_values(3)), form=DataForm.TEXT
    )
    assert result.verdict.startswith("a is best")
    assert result.verdict.endswith("This holds for text like this passage.")


@pytest.mark.parametrize(
    ("first", "second", "expected_reason"),
    [
        ({}, {}, None),
        ({}, {"engines": ["compiled"]}, "engine"),
        ({}, {"engines": ["compiled"], "budget": "2s"}, "engine"),
        ({"engines": ["compiled", "eager"]}, {"engines": ["compiled", "eager"]}, "engine"),
        ({}, {"engines": ["compiled"], "device": "cuda"}, None),
        ({}, {"engines": [None], "budget": None, "kind": Kind.COUNTS}, None),
        ({"budget": "1epochs"}, {"engines": ["compiled"], "budget": "1epochs"}, None),
    ],
)
def test_engines_that_differ_under_a_budget_in_seconds_leave_no_verdict(first, second, expected_reason):
    rows = [
        make_row(name, make_stable_values(loss), make_stable_values(loss), **{"budget": "1s"} | settings)
        for name, loss, settings in (("a", 2, first), ("b", 3, second))
    ]
    result = compare_rows(*rows, budget="1s,2s,1epochs", seeds="auto")
    expected = ("too_close" if expected_reason else "better", expected_reason, None)
    assert [(pair.verdict, pair.reason, pair.needs_more) for pair in result.comparisons] == [expected] * 2
    assert list_markers(result) == ({1: "!"} if expected_reason else {})
    assert ("a is best" in result.verdict) == (expected_reason is None)


def test_the_verdict_lists_engine_conflicts_separately_from_compared_rows():
    engines = {"a": "eager", "b": "compiled", "c": "eager", "d": "compiled"}
    rows = [
        make_row(name, make_stable_values(2 + index), budget="1s", engines=[engines[name]])
        for index, name in enumerate(engines)
    ]
    assert compare_rows(*rows, budget="1s").verdict == (
        "On val loss, a gets no verdict against b, as the engines differ under a budget in seconds; "
        "a beats c. There is no verdict against d, as the engines differ under a budget in seconds."
    )


def render_multiples(rows, result, sizes, budgets):
    table = SimpleNamespace(
        rows=rows, multiples=result.multiples, sizes=sizes, budgets=budgets, train_fractions=[]
    )
    ((title, grid),) = build_multiple_grids(table)
    return title, grid.rows


def test_engine_conflicts_give_no_best_model_reversal_or_multiple():
    rows = [
        make_row(name, make_stable_values(loss), size=size, budget="1s", engines=[name])
        for name, losses in (("eager", (2.2, 2.1)), ("compiled", (2.4, 1.8)))
        for size, loss in zip(SIZES, losses, strict=False)
    ]
    result = compare_rows(*rows, budget="1s", match_params="1K,10K")
    assert (
        result.verdict
        == "On val loss, the engines differ, so no model is named best at 1K and 10K parameters."
    )
    assert (result.reversals, len(result.findings)) == ([], 2)
    assert [(multiple.reason, multiple.times) for multiple in result.multiples] == [("engine", None)] * 2
    assert render_multiples(rows, result, SIZES[:2], ["1s"])[1] == [
        ["eager", "reference", "engines differ"],
        ["compiled", "engines differ", "reference"],
    ]


@pytest.mark.parametrize(
    ("sparse_losses", "expected_cells"),
    [
        ((2.0, 1.9), {"sparse": ["best"] * 2, "a": ["not counted"] * 2, "b": ["not counted"] * 2}),
        ((2.9, 2.8), {"a": ["best"] * 2, "b": [">4.0", ">1.0"], "sparse": ["not counted"] * 2}),
        ((2.0,), {"sparse": ["best", "-"], "a": ["not counted", "best"], "b": ["not counted", ">1.0"]}),
    ],
)
def test_a_row_without_flops_stays_among_the_multiples_and_may_be_the_best(sparse_losses, expected_cells):
    budgets, rows = ["1epochs", "4epochs"], [make_row("counts", [1.0] * 3, budget=None, kind=Kind.COUNTS)]
    for name, losses in {"sparse": sparse_losses, "a": (2.2, 2.1), "b": (2.6, 2.5)}.items():
        for budget, flops, loss in zip(budgets, (1e9, 4e9), losses, strict=False):
            rows.append(
                make_row(
                    name, make_stable_values(loss), budget=budget, flops=None if name == "sparse" else flops
                )
            )
    title, cells = render_multiples(rows, compare_rows(*rows, budget=budgets), [], budgets)
    assert {name: rest for name, *rest in cells} == expected_cells
    assert title.endswith("which leaves out counts.")
