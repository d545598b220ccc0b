import csv
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest
import torch
from wcwidth import wcswidth

import charbench
from support import (
    COMMAND,
    FIXTURES,
    MODELS,
    NAMES,
    QUICK_FLAGS,
    get_usage_error,
    run_bench,
    run_to_rows,
    run_to_table,
)

METRIC_KEYS = {"params", "tokens_seen", "train_loss", "val_loss", "test_loss", "train_seconds", "overlap"}
METRIC_KEYS |= {"train_tokens_per_s", "sample_tokens_per_s", "overlap_exact"}


@pytest.fixture(scope="module")
def all_models_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("all")
    (directory / "items.txt").write_text("\n".join(NAMES[:300]))
    process = run_bench("run", "--all", *QUICK_FLAGS, "--seeds", "2", cwd=directory)
    return process, charbench.load_results(directory / "results")


def test_all_models_run_on_one_budget_best_first(all_models_run):
    _, results = all_models_run
    assert {row.model for row in results.rows} == set(MODELS)
    assert [row.val_loss for row in results.rows] == sorted(row.val_loss for row in results.rows)
    assert len({row.tokens_seen for row in results.rows if row.model != "ngram"}) == 1


def test_the_table_fits_100_columns_and_logs_have_no_progress_bars(all_models_run):
    process, _ = all_models_run
    assert max(map(wcswidth, process.stdout.splitlines())) <= 100
    assert all(
        word in process.stdout for word in ("Data:", "Split:", "Budget:", "Samples of mlp", "Stored in")
    )
    assert "\x1b" not in process.stderr


def test_the_json_keeps_the_contract(all_models_run):
    document = json.loads(all_models_run[1].render("json"))
    assert document["format_version"] == 1
    assert (document["data"]["items"], document["data"]["val_in_train"]) == (300, 0)
    for row in document["rows"]:
        assert row.keys() >= METRIC_KEYS | {
            "model",
            "options",
            "device",
            "engine",
            "status",
            "error",
            "seeds",
            "cached",
        }
        assert [run["seed"] for run in row["runs"]] == [0, 1]
        for key in METRIC_KEYS:
            assert row[key] == pytest.approx(fmean(run[key] for run in row["runs"]))
    assert len(document["comparisons"]) == len(MODELS) * (len(MODELS) - 1) / 2
    for pair in document["comparisons"]:
        a, b = (document["rows"][pair[side]]["val_loss"] for side in "ab")
        assert pair["low"] < pair["difference"] == pytest.approx(a - b)
        assert pair["verdict"] == "too_close" or pair["high"] < 0


def test_the_other_formats_have_every_row(all_models_run):
    _, results = all_models_run
    parsed = list(csv.DictReader(results.path.with_suffix(".csv").read_text().splitlines()))
    assert [float(row["val_loss"]) for row in parsed] == [row.val_loss for row in results.rows]
    assert results.path.with_suffix(".md").read_text().count("\n| ") == len(MODELS)
    assert all(f"\n{model} " in results.render("latex") for model in MODELS)


def test_the_stored_config_repeats_the_table_from_another_directory(all_models_run, project):
    _, results = all_models_run
    repeated = run_to_table("--config", results.path.parent / "config.toml", "--out", results.store.directory)
    assert [(row["val_loss"], row["cached"]) for row in repeated["rows"]] == [
        (row.val_loss, True) for row in results.rows
    ]
    assert len(results.store.list_tables()) == 2


def test_a_second_run_on_shuffled_lines_gives_the_same_result(project):
    first = run_to_rows("mlp", "ngram", *QUICK_FLAGS, "--seeds", "1")
    Path("items.txt").write_text("\n".join(random.sample(NAMES[:300], 300)))
    second = run_to_rows("mlp", "ngram", *QUICK_FLAGS, "--seeds", "1", "--force", "--jobs", "1")
    for name, row in second.items():
        assert not row["cached"]
        assert (row["val_loss"], row["samples"]) == (first[name]["val_loss"], first[name]["samples"])


def test_grids_budgets_and_recipe_settings_make_rows_and_flags_override_the_config(project):
    Path("x.toml").write_text(
        'models = ["mlp:context=2,3:optimizer=sgd", "ngram"]\nseeds = 5\ndata = "items.txt"'
    )
    table = run_to_table(
        "--config",
        "x.toml",
        "--seeds",
        "1",
        "--budget",
        "100tokens,30Mflops",
        "--samples",
        "0",
        "--tune",
        "0",
    )
    mlp_rows = {
        (row["options"]["context"], row["budget"]): row for row in table["rows"] if row["model"] == "mlp"
    }
    assert (len(mlp_rows), len(table["rows"])) == (4, 5)
    assert (
        mlp_rows[3, "100tokens"]["recipe"]["optimizer"]
        == mlp_rows[3, "100tokens"]["options"]["optimizer"]
        == "sgd"
    )
    assert mlp_rows[2, "30Mflops"]["flops"] == pytest.approx(30e6, rel=0.01)
    assert mlp_rows[2, "30Mflops"]["tokens_seen"] > mlp_rows[3, "30Mflops"]["tokens_seen"]
    assert {pair["verdict"] for pair in table["comparisons"]} == {"too_close"}
    assert "seed variance is unknown" in table["verdict"]


def test_sizes_are_matched_and_tuning_is_judged_on_test(project):
    arguments = ("mlp", "ngram", *QUICK_FLAGS, "--match-params", "3000", "--tune", "4", "--seeds", "2")
    table = run_to_table(*arguments)
    mlp, ngram = sorted(table["rows"], key=lambda row: row["model"])
    assert mlp["params"] == pytest.approx(3000, abs=55)
    assert (set(mlp["tuned"]), set(ngram["tuned"])) == ({"lr", "weight_decay"}, {"order"})
    assert (len(mlp["trials"]), len(ngram["trials"]), len(list(Path("results/runs").glob("*.json")))) == (
        4,
        4,
        4,
    )
    assert mlp["recipe"]["lr"] == min(mlp["trials"], key=lambda trial: trial["loss"])["settings"]["lr"]
    assert table["comparisons"][0]["split"] == "test"
    assert all(phrase in " ".join(table["notes"]) for phrase in ("Tuned on val", "no width option: ngram"))
    assert all(row["cached"] for row in run_to_rows(*arguments, "--jobs", "1").values())
    assert len(list(Path("results").glob("*/*.json"))) == 8 + 4 + 4  # trials, trainings and runs


def test_a_plugin_adds_a_data_set_an_optimizer_and_a_column(project):
    extras = ("--plugin", FIXTURES / "extras.py", "--data", "binary", "--optimizer", "still", "--seeds", "1")
    text = run_bench("run", "bigram", *extras, "--budget", "1steps,9steps").stdout
    first, second = charbench.load_results().rows
    assert first.val_loss == second.val_loss
    assert first.metrics["train_size"] == 160
    assert "train_size" in text


def test_any_script_from_stdin_works_in_any_locale_with_chosen_columns(project):
    items = "\n".join(chr(0x4E00 + n) + "😀Ж"[n % 2] + chr(0x5E00 + n % 7) for n in range(400))
    ascii_only = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    columns = ("--columns", "params,bits_per_char,flops,peak_memory,distinct")
    process = run_bench(
        "run",
        "ngram",
        "wavenet",
        "--data",
        "-",
        "--seeds",
        "1",
        "--tune",
        "0",
        "--samples",
        "50",
        *columns,
        input=items,
        env=ascii_only,
    )
    assert "alphabet of 409" in process.stderr
    assert process.stdout.splitlines()[1].split() == [
        "model",
        "params",
        "a",
        "char",
        "FLOPs",
        "memory",
        "samples",
    ]
    assert max(map(wcswidth, process.stdout.splitlines())) <= 100


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_progress_bars_with_the_loss(project):
    reader_fd, terminal_fd = os.openpty()
    command = [
        *COMMAND,
        "run",
        "mlp",
        "--data",
        "items.txt",
        "--budget",
        "1.5s",
        "--seeds",
        "1",
        "--tune",
        "0",
    ]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=terminal_fd, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(terminal_fd)
        output = b""
        with pytest.raises(OSError, match="Input/output"), open(reader_fd, "rb", 0) as terminal:  # noqa: PT012, PTH123
            while True:
                output += terminal.read(4096)
    assert b"loss " in output
    assert "━" in output.decode()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a model"),
        ("mlp --data missing.txt", "missing.txt: cannot read it"),
        ("mlp --data empty.txt", "empty.txt: it is empty"),
        ("wavnet", "Did you mean 'wavenet'?"),
        ("mlp:hiden=3", "Did you mean 'hidden'?"),
        ("mlp:hidden=many", "hidden must be a whole number"),
        ("hierarchical:context=6", "does not fit a tree"),
        ("mlp --budget 12", "malformed budget"),
        ("mlp --seeds 0", "--seeds cannot be 0"),
        ("mlp --tune fast", "expected a number or auto"),
        ("mlp --match-params 22,400", "with no comma inside it"),
        ("mlp --match-params 8Q", "such as 22400 or 30K"),
        ("mlp --sedes 2", "No such option"),
        ("mlp --device tpu", "unknown device"),
        ("mlp --device cpu,cuda:99", "cuda:99 is not available"),
        ("mlp --columns flop", "Did you mean 'flops'?"),
        ("mlp --train items.txt", "needs both"),
        ("mlp --config items.txt", "items.txt: Expected"),
    ],
)
def test_bad_input_exits_2_with_one_line_before_any_work(project, arguments, cause):
    Path("empty.txt").touch()
    assert cause in get_usage_error("run", *arguments.split())
    assert not Path("results").exists()


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_an_accelerator_gives_the_losses_of_the_cpu(project, device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"there is no {device} device")
    rows = run_to_table("--all", *QUICK_FLAGS, "--seeds", "1", "--device", f"cpu,{device}")["rows"]
    on_cpu, on_device = (
        {row["model"]: row["val_loss"] for row in rows if row["device"] == name} for name in ("cpu", device)
    )
    assert on_device == pytest.approx(on_cpu, abs=0.01)


@pytest.mark.parametrize(
    "command",
    [
        "",
        *[
            "list",
            "run",
            "describe",
            "sample",
            "score",
            "check",
            "new-plugin",
            "compare",
            "report",
            "eval",
            "diff",
        ],
    ],
)
def test_every_help_has_an_example(command):
    assert f"    bench {command}" in run_bench(*command.split(), "--help").stdout


def test_help_compare_and_report_never_import_torch(all_models_run):
    directory = all_models_run[1].store.directory
    for arguments in (["--help"], ["compare", directory, directory], ["report", "--out", directory]):
        imported = run_bench(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr.split()
        assert "click" in imported
        assert "torch" not in imported
