"""A stored run is reused only while it is still valid, and is never overwritten."""

import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import charbench
from charbench import machine
from support import NAMES, QUICK_FLAGS, run_to_rows

PLUGIN = """
import os
from pathlib import Path

from safetensors.torch import load_file
from torch import nn

from charbench import hookimpl

LATE = int(os.environ.get("LATE", 5))


class Net(nn.Embedding):
    def __init__(self, vocab_size, scale=1.0):
        super().__init__(vocab_size, vocab_size)
        self.scale, self.calls = scale, 0

    def forward(self, tokens):
        return super().forward(tokens) * self.scale


class Warming(Net):
    def forward(self, tokens):
        self.calls += self.training
        return super().forward(tokens) * (0 if self.training and self.calls > LATE else 1)


FACTORIES = {
    "native": lambda vocab_size: Net(vocab_size, load_file("scale.safetensors")["scale"]),
    "absent": lambda vocab_size: Net(vocab_size, 2 if Path("new.txt").exists() else 1),
    "variable": lambda vocab_size: Net(vocab_size, float(os.environ.get("SCALE", 1))),
    "late": lambda vocab_size: Warming(vocab_size),
    "steady": lambda vocab_size: Net(vocab_size),
}


@hookimpl
def register_models(register):
    for name, factory in FACTORIES.items():
        register(name, factory, kind="sequence")
"""


def test_behaviour_change_outside_the_source_files_invalidates_the_run(project):
    def run_models(scale, **env):
        save_file({"scale": np.array([scale], np.float32)}, "scale.safetensors")
        models = ("native", "absent", "variable", "late", "steady")
        return run_to_rows(*models, "--plugin", "nets.py", *QUICK_FLAGS, "--seeds", "1", env=env)

    Path("nets.py").write_text(PLUGIN)
    first = run_models(1)
    Path("new.txt").touch()
    second = run_models(2, SCALE="1.01", LATE="6")
    assert [name for name, row in second.items() if row["cached"]] == ["steady"]
    assert [name for name, row in second.items() if row["val_loss"] == first[name]["val_loss"]] == ["steady"]

    Path("new.txt").unlink()
    third = run_models(1)
    assert {name: (row["cached"], row["val_loss"]) for name, row in third.items()} == {
        name: (True, row["val_loss"]) for name, row in first.items()
    }


def test_library_change_behind_a_factory_invalidates_the_run(project, monkeypatch):
    library = project / "site-packages" / "some_library.py"
    library.parent.mkdir()
    monkeypatch.syspath_prepend(library.parent)

    def run_with_activation(activation):
        layers = f"nn.Embedding(vocab_size, vocab_size), nn.{activation}()"
        library.write_text(
            f"from torch import nn\ndef net(vocab_size):\n    return nn.Sequential({layers})\n"
        )
        factory = __import__("some_library").net
        return charbench.run(factory, data=NAMES[:100], budget="2steps", seeds=1, quiet=True).rows[0]

    # The names differ in length, as Python trusts its bytecode for a file of the same size and second.
    assert [run_with_activation(activation).cached for activation in ("Tanh", "Tanh", "Sigmoid")] == [
        False,
        True,
        False,
    ]


def test_an_old_table_keeps_its_weights_and_curves_after_force(project):
    settings = {
        "data": NAMES[:100],
        "budget": "0.1s",
        "seeds": 1,
        "engine": "eager",
        "tune": 0,
        "quiet": True,
    }
    old = charbench.run("mlp", **settings)
    before = {path: path.read_bytes() for path in Path("results/runs").iterdir()}
    new = charbench.run("mlp", force=True, **settings)
    assert {path: path.read_bytes() for path in before} == before
    for results in (old, new):
        (run,) = results.rows[0].runs
        record = charbench.load_model(run.id).record
        assert (record.val_loss, record.clocks) == (run.val_loss, run.clocks)
    assert old.rows[0].runs[0].id != new.rows[0].runs[0].id


@pytest.mark.skipif(not Path("/proc/thread-self/schedstat").exists(), reason="waiting cannot be measured")
def test_timed_run_that_shared_its_core_is_noted_and_not_reused(project):
    def run_on_one_core():
        arguments = ("bigram", "--data", "items.txt", "--budget", "0.5s", "--jobs", "3", "--tune", "0")
        return run_to_rows(
            *arguments, preexec_fn=lambda: os.sched_setaffinity(0, machine.list_usable_cores()[:1])
        )

    run_on_one_core()
    assert "had no core to itself" in " ".join(charbench.load_results().notes)
    assert not run_on_one_core()["bigram"]["cached"]
