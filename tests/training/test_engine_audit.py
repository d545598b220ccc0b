"""The compiled engine trains any model as the eager one does, or falls back to it."""

import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from charbench import machine
from charbench.data.split import build_item_split
from charbench.errors import BuildError
from charbench.training.engines.aot_inductor import AOTInductorEngine
from charbench.training.engines.tracing import trace_step
from charbench.training.module_tensors import get_named_tensors
from charbench.training.torch_internals import COMPILER_OPTIONS
from fixtures.idioms import IDIOMS, MISCOMPILED, MUST_RUN_EAGERLY, Stack
from support import NAMES, compute_loss, make_builder, train_network

pytestmark = pytest.mark.skipif(machine.get_compiler_version() is None, reason="there is no C++ compiler")

ONE_SHAPE = build_item_split([name[:2] for name in NAMES[:400]], [name[:2] for name in NAMES[:99]]).corpus
# Two common lengths, each of which gets a build, and a rare one whose steps run eagerly.
THREE_SHAPES = build_item_split(
    [*(name[:2] for name in NAMES[:300]), *(name[:6] for name in NAMES[:120] if len(name) > 5), "ab" * 40],
    NAMES[300:400],
).corpus
SGD = {"optimizer": "sgd", "lr": 0.05}  # keeps rounding errors small, so that weights can be compared


@pytest.fixture(autouse=True)
def unoptimized_wrapper(monkeypatch):
    """Optimize the kernels as usual, but not the long wrapper function that calls them."""
    monkeypatch.setitem(COMPILER_OPTIONS, "aot_inductor.compile_wrapper_opt_level", "O0")


def build_interpreted_steps(step, examples, trace_cache=None):
    """Return steps that interpret the traced graphs, which takes a second where a build takes twenty."""
    state = [tensor.detach() for tensor in get_named_tensors(step).values()]

    def make_step_function(traced):
        @torch.no_grad()
        def run(*arguments):
            return dict(zip(traced.gradient_names, traced.graph(*arguments, *state), strict=True))

        return run

    return [make_step_function(trace_step(step, example)) for example in examples]


def assert_training_matches_eager(names, data, steps=12):
    """Assert that both engines reach the same weights, and return the engine that `compiled` selected."""
    eager, compiled = (
        make_builder(Stack, data, "sequence", names=" ".join(names)).build(0) for _ in range(2)
    )
    train_network(eager, data, steps, **SGD)
    engine, _ = train_network(compiled, data, steps, "compiled", **SGD)
    torch.testing.assert_close(compiled.get_weights(), eager.get_weights(), atol=2e-4, rtol=1e-3)
    return engine


@pytest.mark.parametrize("name", IDIOMS)
def test_each_idiom_is_traced_correctly_or_runs_eagerly_with_a_reason(name, monkeypatch):
    monkeypatch.setattr(AOTInductorEngine, "build_steps", staticmethod(build_interpreted_steps))
    engine = assert_training_matches_eager([name], ONE_SHAPE)
    assert engine.name == ("eager" if name in MUST_RUN_EAGERLY else "compiled"), engine.note
    assert (engine.note is not None) == (name in MUST_RUN_EAGERLY)


@settings(max_examples=10)
@given(st.lists(st.sampled_from(sorted(IDIOMS)), min_size=2, max_size=4))
def test_any_stack_of_idioms_trains_as_it_does_eagerly(names):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AOTInductorEngine, "build_steps", staticmethod(build_interpreted_steps))
        engine = assert_training_matches_eager(names, THREE_SHAPES, steps=20)
    assert engine.name == "compiled" or MUST_RUN_EAGERLY.intersection(names), engine.note


BUILDABLE = sorted(IDIOMS.keys() - MUST_RUN_EAGERLY - MISCOMPILED)


def test_stack_of_idioms_compiles_correctly():
    engine = assert_training_matches_eager(random.Random(0).sample(BUILDABLE, 8), ONE_SHAPE)
    assert (engine.name, engine.note) == ("compiled", None)


def test_miscompilation_does_not_affect_the_weights():
    engine = assert_training_matches_eager(MISCOMPILED, ONE_SHAPE)
    assert engine.name == "compiled" or "disagree on layers.0.old" in engine.note


def test_compiled_and_eager_buckets_share_dropout_attention_closures_and_assigned_buffers():
    names = ["Attention", "Dropout", "ClosureOverWeight", "AssignedBuffer", "AssignedData", "SaturatedGates"]
    engine = assert_training_matches_eager(names, THREE_SHAPES, steps=60)
    assert [step.__name__ for step in engine.steps] == ["run_compiled_step", "run_compiled_step", "run_step"]


def test_a_gradient_that_is_only_rounding_error_does_not_fail_the_audit():
    network = make_builder(Stack, ONE_SHAPE, "sequence", names="BiasBeforeBatchNorm Dropout").build(0)
    engine, _ = train_network(network, ONE_SHAPE, 5, "compiled")
    assert (engine.name, engine.note) == ("compiled", None)


def scale_gradient(step, gradients):
    gradients["head.bias"] = gradients["head.bias"] * 1.02


def inject_nan_once(step, gradients):
    if step.model.layers[0].steps == 1:
        gradients["head.bias"].fill_(torch.nan)
        step.model.head.bias.data.fill_(torch.nan)


def drop_gradient(step, gradients):
    del gradients["embed.weight"]


@pytest.mark.parametrize(
    ("fault", "expected_suffix"),
    [
        (scale_gradient, "the gradient of head.bias"),
        (inject_nan_once, "the gradient of head.bias"),
        (drop_gradient, "the gradient of embed.weight"),
        (lambda step, _: step.model.head.weight.data.mul_(0.999), "on head.weight"),
        (lambda step, _: step.model.layers[0].steps.add_(1), "on layers.0.steps"),
        (
            lambda step, _: step.optimizer_state.get_tensors()["embed.weight.1"].mul_(1.1),
            "the optimizer's state for embed.weight",
        ),
    ],
)
def test_wrong_compiled_step_is_reported_and_does_not_affect_the_result(fault, expected_suffix, monkeypatch):
    def build_faulty_steps(step, examples, trace_cache):
        def run(*arguments):
            gradients = step(*arguments, audited=True)
            fault(step, gradients)
            return gradients

        return [run] * len(examples)

    monkeypatch.setattr(AOTInductorEngine, "build_steps", staticmethod(build_faulty_steps))
    eager, audited = (
        make_builder(Stack, kind="sequence", names="StepCounter Dropout").build(0) for _ in range(2)
    )
    train_network(eager, ONE_SHAPE)
    engine, _ = train_network(audited, ONE_SHAPE, engine="compiled")
    assert (engine.name, engine.has_transient_failure) == ("eager", False)
    assert engine.note.endswith(expected_suffix)
    assert compute_loss(audited, ONE_SHAPE.val) == compute_loss(eager, ONE_SHAPE.val)


def test_failed_build_is_a_transient_failure(monkeypatch):
    def fail_build(step, examples, trace_cache):
        raise BuildError("no space left")

    monkeypatch.setattr(AOTInductorEngine, "build_steps", staticmethod(fail_build))
    engine, _ = train_network(make_builder("bigram").build(0), steps=1, engine="compiled")
    assert (engine.name, engine.has_transient_failure) == ("eager", True)
