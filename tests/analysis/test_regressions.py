from dataclasses import replace
from pathlib import Path

import pytest

import charbench
from charbench import InputError
from charbench.report.tables import render_table
from charbench.schema.spec import Status
from support import NAMES, run_bench


@pytest.fixture(scope="module")
def stored_table(tmp_path_factory):
    return charbench.run(
        "bigram",
        data=NAMES[:100],
        budget="5steps",
        tune=0,
        samples=0,
        out=tmp_path_factory.mktemp("base"),
        quiet=True,
    )


def with_measurements(
    table, speeds=(100, 101, 99), loss_increase=0.0, seconds=5.0, waiting=0.0, machine_speed=1.0, **changes
):
    """Return `table` with synthetic measurements."""
    (row,) = table.rows
    runs = [
        replace(
            run,
            relative_speed=speed,
            relative_speed_error=0.005,
            train_tokens_per_s=speed * machine_speed,
            waiting=waiting,
            train_seconds=seconds,
            val_loss=run.val_loss + loss_increase,
            clocks={"train": speed},
        )
        for run, speed in zip(row.runs, speeds, strict=True)
    ]
    return replace(table, rows=[replace(row, runs=runs, val_loss=row.val_loss + loss_increase, **changes)])


@pytest.mark.parametrize(
    ("changes", "thresholds", "expected_regressions"),
    [
        ({"speeds": (90, 91, 89)}, {}, ["speed"]),
        ({"speeds": (90, 91, 89)}, {"max_slowdown": 0.2}, []),
        ({"speeds": (90, 91, 89), "seconds": 0.01}, {}, []),
        ({"speeds": (97, 96, 97)}, {}, []),
        ({"speeds": (70, 110, 95)}, {}, []),
        ({"speeds": (150, 151, 149)}, {}, []),
        ({"loss_increase": 0.02}, {}, ["val_loss"]),
        ({"loss_increase": 0.005}, {}, []),
        ({"params": 9999}, {}, []),
        ({"params": 9999}, {"max_params_increase": 0}, ["params"]),
        ({"status": Status.FAILED}, {}, ["status"]),
    ],
)
def test_only_a_change_beyond_threshold_and_noise_is_a_regression(
    stored_table, changes, thresholds, expected_regressions
):
    result = charbench.compare(
        with_measurements(stored_table), with_measurements(stored_table, **changes), **thresholds
    )
    assert [change.figure for change in result.changes if change.regression] == expected_regressions


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"waiting": 0.5}, "the machine was busy"),
        ({"waiting": None}, "an older table"),
        ({"machine_speed": 0.6}, "own speed changed"),
        ({"seconds": 0.01}, "too short"),
    ],
)
def test_a_slowdown_within_the_expected_drift_is_unclear(stored_table, conditions, cause):
    result = charbench.compare(
        with_measurements(stored_table), with_measurements(stored_table, speeds=(88, 89, 87), **conditions)
    )
    assert (result.status, result.ok) == ("unclear", True)
    assert "cannot tell, use `bench regress`" in result.verdict
    assert cause in result.notes[0]


def test_a_50_percent_slowdown_is_a_regression_even_on_a_busy_machine(stored_table):
    result = charbench.compare(
        with_measurements(stored_table), with_measurements(stored_table, speeds=(50, 51, 49), waiting=0.5)
    )
    assert result.status == "regression"


def test_equal_speeds_under_another_torch_version_are_unclear(stored_table):
    other = replace(
        with_measurements(stored_table, speeds=(102, 100, 98)),
        environments=[replace(stored_table.environments[0], torch="9")],
    )
    result = charbench.compare(with_measurements(stored_table), other)
    assert result.status == "unclear"
    assert any("version of torch differs" in note for note in result.notes)


def with_losses(table, losses):
    (row,) = table.rows
    runs = [replace(row.runs[0], seed=seed, val_loss=loss) for seed, loss in enumerate(losses)]
    return replace(table, rows=[replace(row, runs=runs, seeds=len(runs), val_loss=sum(losses) / len(runs))])


@pytest.mark.parametrize(
    ("losses", "status", "increase"),
    [
        ((2.0, 2.1, 2.2, 2.5, 2.6), "ok", 0),
        ((2.02, 2.121, 2.219), "regression", 0.02),
        ((2.08, 2.07, 2.21), "unclear", 0.02),
        ((2.02,), "regression", 0.02),
    ],
)
def test_losses_are_paired_on_the_seeds_that_both_sides_have(stored_table, losses, status, increase):
    result = charbench.compare(with_losses(stored_table, (2.0, 2.1, 2.2)), with_losses(stored_table, losses))
    (loss,) = [change for change in result.changes if change.figure == "val_loss"]
    assert (loss.status, loss.change) == (status, pytest.approx(increase))


def test_each_difference_in_settings_gets_a_note(stored_table):
    recipe = replace(stored_table.rows[0].recipe, schedule="cosine")
    new = with_measurements(stored_table, recipe=recipe, engine="compiled", threads=2)
    notes = " ".join(charbench.compare(with_measurements(stored_table), new).notes)
    for expected_text in (
        "schedule linear against cosine",
        "eager against compiled",
        "threads differs (1 against 2)",
    ):
        assert expected_text in notes


def test_a_threshold_that_cannot_be_checked_is_an_error(stored_table):
    without_memory = with_measurements(stored_table, peak_memory=None)
    assert charbench.compare(without_memory, without_memory).ok
    with pytest.raises(InputError, match="--max-memory-increase cannot be checked"):
        charbench.compare(without_memory, without_memory, max_memory_increase=0.1)


def test_a_removed_model_is_a_regression(stored_table):
    extended = replace(
        stored_table, rows=[*stored_table.rows, replace(stored_table.rows[0], model="other", label="other")]
    )
    assert not charbench.compare(extended, stored_table).ok
    assert charbench.compare(stored_table, extended).ok


def test_different_data_or_budgets_are_rejected(stored_table):
    with pytest.raises(InputError, match="the data or its split differs"):
        charbench.compare(
            stored_table, replace(stored_table, data=replace(stored_table.data, digest="other"))
        )
    with pytest.raises(InputError, match="5steps against 6steps"):
        charbench.compare(stored_table, replace(stored_table, budgets=["6steps"]))


def test_compare_takes_directories_or_files_and_exits_1_on_a_regression(stored_table, project):
    assert "same stored run" in run_bench("compare", stored_table.store.directory, stored_table.path).stdout
    Path("new.json").write_text(render_table(with_measurements(stored_table, loss_increase=0.5), "json"))
    text = run_bench("compare", stored_table.path, "new.json", "--format", "markdown", status=1).stdout
    assert text.startswith("**Regression: bigram (val loss).**\n\n| model")


def test_budgets_in_flops_of_two_definitions_are_never_compared(stored_table):
    in_flops = replace(stored_table, budgets=["1Gflops"])
    with pytest.raises(InputError, match="count differently"):
        charbench.compare(replace(in_flops, flops_definition=1), in_flops)
    assert charbench.compare(replace(stored_table, flops_definition=1), stored_table).ok
