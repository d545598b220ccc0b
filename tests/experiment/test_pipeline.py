"""Training is a separate step, which neither held-out data nor an evaluation setting affects."""

from pathlib import Path

import torch

import charbench
from support import FIXTURES, NAMES, make_dialogue

RECORDING_PLUGIN = """
import os
from pathlib import Path
from torch import nn
from charbench import hookimpl

class Recording(nn.Embedding):
    def __init__(self, vocab_size):
        super().__init__(vocab_size, vocab_size)

    def forward(self, tokens):
        if self.training and tokens.shape == (3, 16):  # only the real batches have this shape
            with open("steps.log", "a") as log:
                log.write(".")
        return super().forward(tokens)

    def step(self, token, state):
        if len(token) == 7 and os.environ.get("FAIL_SAMPLING"):
            raise RuntimeError("sampling failed")
        return self(token), None

@hookimpl
def register_models(register):
    register("recording", Recording, kind="sequence")
"""
RECORDING = {"plugin": "recording.py", "form": "text", "piece": 16, "batch_size": 48, "budget": "5steps"}


def run_recording(**settings):
    Path("recording.py").write_text(RECORDING_PLUGIN)
    return charbench.run(
        "recording", data=[make_dialogue(3000)], seeds=1, quiet=True, **RECORDING, **settings
    )


def count_training_steps():
    return len(Path("steps.log").read_text())


def test_changing_only_the_evaluation_trains_nothing(project):
    (first,) = run_recording(samples=1).rows
    step_count = count_training_steps()
    assert step_count == 5 * (1 + len(first.trials))
    (second,) = run_recording(samples=2, block=64, stride=64).rows
    assert count_training_steps() == step_count
    assert (second.cached, len(second.samples), second.train_seconds) == (True, 2, first.train_seconds)
    (weights,) = Path("results/trainings").glob("*.safetensors")
    assert weights.samefile(f"results/runs/{first.runs[0].id}.safetensors")


def test_failed_evaluation_keeps_the_weights(project, monkeypatch):
    monkeypatch.setenv("FAIL_SAMPLING", "1")
    assert "sampling failed" in run_recording(samples=7, tune=0).rows[0].error
    monkeypatch.delenv("FAIL_SAMPLING")
    assert run_recording(samples=7, tune=0).ok
    assert count_training_steps() == 5


def test_state_outside_the_weights_fails_a_stored_training_too(project):
    for _ in range(2):
        settings = {"plugin": FIXTURES / "deceptive.py", "data": "items.txt", "seeds": 1, "quiet": True}
        assert (
            "a new module with the stored weights" in charbench.run("global-counts", **settings).rows[0].error
        )


def test_timed_rows_share_an_engine(project):
    Path("guarded.py").write_text(
        (FIXTURES / "tiny.py")
        .read_text()
        .replace("return self.head(", "assert tokens.min() >= 0\n        return self.head(")
    )
    settings = {"data": NAMES, "budget": "2s", "lr": 0.01, "seeds": 1, "samples": 0, "quiet": True}
    results = charbench.run("mlp", "tiny", plugin="guarded.py", **settings)
    assert [row.engine for row in results.rows] == ["eager", "eager"]


def test_defaults_and_weights_do_not_depend_on_val(project):
    """Val repeats train in one study. In the other it is new, and has a longer item than train has."""
    train, weights = [*NAMES[:100], "abcdefghijklmnopqrstuvwxyz"[:13], "nopqrstuvwxyz"] * 4, []
    for val in (NAMES[:50], [*NAMES[200:250], "a" * 40]):
        assert charbench.run(
            "gpt:width=4:depth=1", train=train, val=val, seeds=1, tune=0, samples=0, quiet=True
        ).ok
        weights.append(charbench.load_model("gpt").module.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
