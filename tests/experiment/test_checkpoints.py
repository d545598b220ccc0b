"""An interrupted training continues from its checkpoint, and ends with the weights of an unbroken one."""

import errno
import json
import shutil
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from charbench.contract import Kind
from charbench.executors.interface import run_in_background
from charbench.experiment import progress
from charbench.plugins.registry import load_plugin
from charbench.plugins.sources import find_sources
from charbench.schema.budget import Budget
from charbench.schema.recipe import Recipe
from charbench.schema.spec import CheckpointOptions, Progress, RunSpec, TrialKind
from charbench.worker import host
from charbench.worker.checkpoint_file import read_checkpoint, write_checkpoint
from charbench.worker.training import train_model
from charbench.worker.trial import run_trial
from support import (
    FIXTURES,
    RESUMABLE_FLAGS,
    make_corpus,
    make_text_corpus,
    run_bench,
    run_to_rows,
    run_to_table,
    wait_until,
)

RECIPE = Recipe("muon", 0.01, 0.05, 64, "linear", average=0.5)
STEP_COUNT = 30
CHECKPOINT = CheckpointOptions(Path("checkpoint"), interval_seconds=0)
pytestmark = pytest.mark.usefixtures("project", "preserve_process_state")


class Interrupt(BaseException):
    pass


@pytest.fixture
def train(monkeypatch):
    """Return a function that trains `dropping` in this process. Each interval is one step."""
    monkeypatch.setattr("charbench.worker.progress._PROGRESS_SECONDS", -1)
    by_name = {source.origin: source for source in find_sources([str(FIXTURES / "resumable.py")])}
    sources = {"model": list(by_name.values())[-1]}
    sources["optimizer"] = next(source for source in find_sources() if source.name == "charbench-optimizers")
    code = {role: load_plugin(source).fingerprint for role, source in sources.items()}
    base = RunSpec(
        **{
            "model": "dropping",
            "kind": Kind.WINDOW,
            "options": {},
            "code": code,
            "data": "",
            "recipe": RECIPE,
        },
        **{"budget": Budget.parse(f"{STEP_COUNT}steps"), "seed": 0, "device": "cpu", "engine": "eager"},
    )

    def train(stop_after=None, corpus=None, checkpoint=CHECKPOINT, **changes):
        """With `stop_after`, leave the checkpoint of that many steps."""
        spec = replace(base, **changes)

        def interrupt(update):
            if stop_after and update.tokens > stop_after * RECIPE.batch_size:
                raise Interrupt

        try:
            if spec.trial:
                return run_trial(spec, corpus or make_corpus(), sources, interrupt, checkpoint)
            record = train_model(
                spec.train_spec, corpus or make_corpus(), sources, interrupt, checkpoint
            ).record
        except Interrupt:
            return None
        CHECKPOINT.path.unlink()
        return record

    return train


@pytest.mark.parametrize(
    "changes",
    [
        {"recipe": replace(RECIPE, pool="context", keep="best", lr=1.0)},
        {"corpus": make_text_corpus(), "options": {"state": "cache"}},
    ],
    ids=["pooled list, best weights", "text and a cache"],
)
def test_a_resumed_training_has_the_same_weights_and_one_continuous_curve(train, changes):
    expected = train(**changes)

    @settings(max_examples=3)
    @given(st.sets(st.integers(1, STEP_COUNT - 1), min_size=1, max_size=2).map(sorted))
    def resume(stops):
        for stop_after in stops:
            train(stop_after, **changes)
        saved_seconds = read_checkpoint(CHECKPOINT.path)["trainer"]["budget"]["seconds"]
        record = train(**changes)
        assert (record.weights, record.notes) == (expected.weights, [])
        assert (record.tokens_seen, record.resumed_tokens) == (expected.tokens_seen, stops[-1] * 64)
        assert [point[::2] for point in record.curve.train] == [point[::2] for point in expected.curve.train]
        assert record.curve.train[stops[-1] - 1][1] == pytest.approx(saved_seconds)
        assert record.curve.train[-1][1] == pytest.approx(record.train_seconds)
        assert record.curve.val[0][0] <= 5 * 64
        assert all(first[0] < second[0] for first, second in pairwise(record.curve.val))

    resume()
    assert expected.resumed_tokens == 0


@pytest.mark.parametrize("average", [0, 0.7])
def test_a_larger_budget_continues_from_the_branch_with_the_weights_of_a_fresh_run(train, average):
    recipe = Recipe("muon", 0.01, 0.05, 64, "wsd", average=average, warmup="5steps")

    def train_steps(step_count, **options):
        return train(recipe=recipe, budget=Budget.parse(f"{step_count}steps"), **options)

    small, large = train_steps(15), train_steps(40)
    branching = replace(CHECKPOINT, branch_path=Path("branch"))
    # The third budget is too small for the branch of the second, which stays.
    records = [train_steps(step_count, checkpoint=branching) for step_count in (15, 40, 15, 40)]
    assert [record.weights for record in records] == [small.weights, large.weights] * 2
    fraction = 1 - max(0.4, average)
    assert [record.resumed_tokens // 64 for record in records] == [
        0,
        int(15 * fraction),
        0,
        int(40 * fraction),
    ]


def test_budgets_share_their_constant_part_and_one_searched_rate():
    flags = (
        "dropping",
        *RESUMABLE_FLAGS[:4],
        "--samples",
        "0",
        "--seeds",
        "1",
        "--schedule",
        "wsd",
        "--engine",
        "eager",
    )
    rows = run_to_table(*flags, "--budget", "2epochs,1epochs")["rows"]
    rows += run_to_table(*flags, "--budget", "4epochs")["rows"]
    rows.sort(key=lambda row: row["tokens_seen"])
    assert len({row["recipe"]["lr"] for row in rows}) == 1
    epochs = [row["resumed_tokens"] / rows[0]["tokens_seen"] for row in rows]
    assert epochs == pytest.approx([0, 0.6, 1.2], abs=0.02)
    assert len(list(Path("results/branches").iterdir())) == 1


def test_a_forced_training_resumes_only_a_forced_one(train):
    forced = replace(CHECKPOINT, is_forced=True)
    for checkpoint, expected_steps in ((CHECKPOINT, 0), (forced, 9)):
        train(9, checkpoint=checkpoint)
        assert train(checkpoint=forced).resumed_tokens == expected_steps * 64


def test_a_trial_is_resumed(train):
    expected = train(trial=TrialKind.SHORT)
    CHECKPOINT.path.unlink()
    train(9, trial=TrialKind.SHORT)
    record = train(trial=TrialKind.SHORT)
    assert (record.loss, record.resumed_tokens) == (expected.loss, 9 * 64)


def assert_restarts(train, reason, **changes):
    record = train(**changes)
    assert (record.weights, record.resumed_tokens) == (train(**changes).weights, 0)
    (note,) = record.notes
    assert reason in note


def test_a_model_with_python_state_restarts_and_says_why(train):
    train(15, options={"state": "counter"})
    assert_restarts(
        train, "outside its parameters and buffers (self.step_count)", options={"state": "counter"}
    )


def test_a_stale_or_damaged_checkpoint_is_not_used(train, monkeypatch):
    train(15, seed=1)
    assert_restarts(train, "its plugin has changed")
    train(15)
    CHECKPOINT.path.write_bytes(CHECKPOINT.path.read_bytes()[:-1])
    assert_restarts(train, "its checkpoint is damaged")
    train(15)
    environment = replace(host.describe_environment("cpu"), torch="1.0")
    monkeypatch.setattr(host, "describe_environment", lambda device: environment)
    assert_restarts(train, "torch or the hardware has changed")


def test_a_full_disk_keeps_the_last_checkpoint_and_does_not_stop_training(train, monkeypatch):
    def write_half(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = train()
    train(10)
    monkeypatch.setattr(safetensors.torch, "save_file", write_half)
    train(20)
    record = train()
    assert (record.weights, record.resumed_tokens) == (expected.weights, 10 * 64)
    assert "No space left" in record.notes[0]
    assert not list(Path().glob(".*.partial"))


def test_a_checkpoint_round_trips_and_any_changed_byte_is_detected():
    shared = torch.arange(6.0)
    tensors = {
        "a": shared,
        "b": shared[2:],
        "c": torch.eye(2).bfloat16().T,
        "d": torch.tensor(True),
        "e": torch.zeros(0, 2),
    }
    write_checkpoint(CHECKPOINT.path, {"tensors": tensors, "values": [2**100, None, 0.1]})()
    content, state = CHECKPOINT.path.read_bytes(), read_checkpoint(CHECKPOINT.path)
    torch.testing.assert_close(state["tensors"], tensors, rtol=0, atol=0)
    assert state["values"] == [2**100, None, 0.1]

    @settings(max_examples=200)
    @given(st.integers(0, len(content) - 1), st.sampled_from([1, 4, 128]))
    def check_detected(index, mask):
        Path("damaged").write_bytes(content[:index] + bytes([content[index] ^ mask]) + content[index + 1 :])
        with pytest.raises(ValueError):  # noqa: PT011
            read_checkpoint(Path("damaged"))

    check_detected()


def interrupt_command(*arguments, method, status):
    """Run `bench run` until it trains, and call `method` of its process."""
    Path("slow").touch()
    completed = run_in_background(lambda: run_bench("run", *arguments, status=status))
    wait_until(lambda: completed.done() or (Path("reached").exists() and Path("reached").read_text()))
    server = psutil.Process(int(Path("reached").read_text()))
    getattr(server.parent(), method)()
    completed.result()
    wait_until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE)
    for name in ("slow", "reached"):
        Path(name).unlink()


@pytest.mark.skipif(not psutil.POSIX, reason="it needs signals")
def test_the_same_command_continues_after_an_interrupt_a_kill_and_a_timeout():
    Path("scale.txt").write_text("2")
    arguments = ("dropping:state=file", *RESUMABLE_FLAGS)

    def run_to_row(*flags, **options):
        return run_to_rows(*arguments, *flags, **options)["dropping:state=file"]

    expected = run_to_row("--out", "unbroken")
    interrupt_command(*arguments, method="terminate", status=130)
    shutil.copytree("results", "stale")
    (path,) = Path("results/checkpoints").iterdir()
    token_counts = [read_checkpoint(path)["trainer"]["budget"]["tokens"]]
    interrupt_command(*arguments, method="kill", status=-9)
    token_counts.append(read_checkpoint(path)["trainer"]["budget"]["tokens"])
    Path("slow").touch()
    assert "continues from its checkpoint" in run_to_row("--timeout", "12", status=1)["error"]
    Path("slow").unlink()
    row = run_to_row()
    assert 0 < token_counts[0] < token_counts[1] < row["resumed_tokens"] < row["tokens_seen"]
    assert (row["val_loss"], expected["resumed_tokens"]) == (expected["val_loss"], 0)
    assert not path.exists()

    # The model read this file only before its first checkpoint.
    Path("scale.txt").write_text("3")
    assert not run_to_row()["cached"]
    table = json.loads(run_bench("run", *arguments, "--out", "stale", "--format", "json").stdout)
    assert table["rows"][0]["resumed_tokens"] == 0
    assert "scale.txt has changed since its checkpoint" in " ".join(table["notes"])


def test_redirected_output_shows_progress_now_and_then(monkeypatch, capsys):
    times = iter([0, 10, 31, 31, 40])
    monkeypatch.setattr(progress, "monotonic", lambda: next(times))
    with progress.ProgressDisplay().track_run("mlp, seed 0", show_bar=True) as report:
        for fraction in (0.1, 0.3, 0.4):
            report(Progress(fraction, 9, 100 * fraction, 2.5, None))
    assert capsys.readouterr().err == "mlp, seed 0: 30% after 30 s of training, loss 2.500\n"
