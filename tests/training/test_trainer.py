"""A trainer's `state_dict` contains all the state that training changes."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from charbench import machine
from charbench.training import sparse_embedding
from support import create_trainer, make_builder, make_corpus, make_text_corpus

STEP_COUNT = 24
AVERAGED = {"average": 0.5, "clip": 1.0}
CASES = {
    "list, several shapes, dropout": ("wavenet", make_corpus(30), {"hidden": 4, "dropout": 0.2}, AVERAGED),
    "list, batch norm, pooled": (
        "mlp",
        make_corpus(30),
        {"hidden": 8},
        {"pool": "context", "optimizer": "adamw"},
    ),
    "text, pieces": (
        "gpt",
        make_text_corpus().take_subset(400),
        {"width": 4, "depth": 1, "dropout": 0.1},
        {},
    ),
    "text, sparse embedding": ("bigram", make_text_corpus().take_subset(400), {"context": 2}, {}),
}


def copy_through_json(state):
    """Round-trip everything but tensors through JSON, so that a checkpoint needs no pickle."""
    if isinstance(state, dict) and any(isinstance(value, dict | torch.Tensor) for value in state.values()):
        return {key: copy_through_json(value) for key, value in state.items()}
    return state.clone() if isinstance(state, torch.Tensor) else json.loads(json.dumps(state))


def assert_resumes_at_any_step(build_trainer):
    uninterrupted = build_trainer()
    initial_state = copy_through_json(uninterrupted.state_dict())
    list(uninterrupted.train())
    interrupted = build_trainer()

    @settings(max_examples=8)
    @given(st.integers(0, STEP_COUNT))
    def resume(step_index):
        interrupted.load_state_dict(initial_state)
        if step_index:
            interrupted.train_interval(step_index)
        state = copy_through_json(interrupted.state_dict())
        list(interrupted.train())  # this must not modify `state`

        resumed = build_trainer()
        resumed.load_state_dict(state)
        list(resumed.train())
        torch.testing.assert_close(
            resumed.network.get_weights(), uninterrupted.network.get_weights(), rtol=0, atol=0
        )
        assert resumed.budget.tokens == uninterrupted.budget.tokens
        assert resumed.timer.seconds["train"] >= state["timers"].get("train", 0)

    resume()
    return uninterrupted


@pytest.mark.parametrize("case", CASES)
def test_restored_eager_trainer_reaches_the_uninterrupted_weights(case, monkeypatch):
    model, data, options, recipe = CASES[case]
    monkeypatch.setattr(sparse_embedding, "_MIN_WEIGHTS", 1000)
    builder = make_builder(model, data, **options)
    trainer = assert_resumes_at_any_step(lambda: create_trainer(builder.build(3), data, STEP_COUNT, **recipe))
    assert (trainer.step.sparse_embedding is not None) == (model == "bigram")


@pytest.mark.skipif(machine.get_compiler_version() is None, reason="there is no C++ compiler")
def test_restored_compiled_trainer_reaches_the_uninterrupted_weights():
    def build_model(vocab_size):
        layers = torch.nn.Embedding(vocab_size, 4), torch.nn.Dropout(0.2), torch.nn.Linear(4, vocab_size)
        return torch.nn.Sequential(*layers)

    data = make_text_corpus().take_subset(400)
    builder = make_builder(build_model, data, kind="sequence")
    trainer = assert_resumes_at_any_step(
        lambda: create_trainer(builder.build(3), data, STEP_COUNT, "compiled", average=0.5)
    )
    assert trainer.engine.name == "compiled"


def test_state_keys_name_the_parameters():
    state = create_trainer(make_builder("bigram").build(0), average=0.5).state_dict()
    assert list(state["model"]) == ["table.weight", "place_values"]
    assert list(state["optimizer"]) == ["table.weight.0", "table.weight.1", "table.weight.2"]
    assert list(state["average"]) == ["table.weight"]
