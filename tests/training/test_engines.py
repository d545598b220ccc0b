import random
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional

from charbench import Role, machine
from charbench.data.split import build_item_split
from charbench.schema.recipe import Recipe
from charbench.training.batches import BatchLoader
from charbench.training.engines import aot_inductor, build_cache, matmul
from charbench.training.engines.build_cache import compute_build_key
from charbench.training.engines.rewrites import DECOMPOSITIONS, RewriteMode
from charbench.training.engines.tracing import trace_step
from charbench.training.module_tensors import get_named_tensors
from charbench.training.standard import create_standard_learner
from charbench.training.step import TrainingStep
from support import (
    NAMES,
    QUICK_FLAGS,
    load_installed,
    make_builder,
    make_corpus,
    needs_cuda,
    run_to_rows,
    train_network,
)

needs_compiler = pytest.mark.skipif(machine.get_compiler_version() is None, reason="there is no C++ compiler")
DEVICES = [pytest.param("cpu", marks=needs_compiler), pytest.param("cuda", marks=needs_cuda)]
# One batch shape, so one build.
SHORT_ITEMS = build_item_split([name[:3] for name in NAMES[:400] if len(name) > 2], NAMES[:9]).corpus


class MixedLayers(nn.Module):
    """Tied weights, a convolution, a recurrent layer, a penalty and a buffer that is assigned to."""

    def __init__(self, vocab_size):
        super().__init__()
        self.embed, self.conv, self.rnn = (
            nn.Embedding(vocab_size, 8),
            nn.Conv1d(8, 8, 2),
            nn.LSTM(8, 8, batch_first=True),
        )
        self.head = nn.Linear(8, vocab_size)
        self.head.weight = self.embed.weight
        self.register_buffer("level", torch.zeros(()))

    def forward(self, tokens):
        x = self.rnn(self.conv(functional.pad(self.embed(tokens).mT, (1, 0))).mT)[0]
        if self.training and x.is_cpu:
            self.level = 0.9 * self.level + x.detach().mean()
        return self.head(x), x.square().mean()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "options", "settings"),
    [
        ("hierarchical", {"hidden": 12}, {"lr": 0.003}),
        (MixedLayers, {"kind": "sequence"}, {"optimizer": "sgd", "lr": 0.2}),
    ],
)
def test_compiled_and_eager_training_end_with_the_same_weights_and_buffers(model, options, settings, device):
    start, eager, compiled = (make_builder(model, SHORT_ITEMS, **options).build(0, device) for _ in range(3))
    train_network(eager, SHORT_ITEMS, 200, **settings)
    engine, _ = train_network(compiled, SHORT_ITEMS, 200, "compiled", **settings)
    assert (engine.name, engine.note) == ("compiled", None)
    for name, tensor in eager.get_weights().items():
        assert torch.allclose(compiled.get_weights()[name], tensor, atol=2e-3), name
        assert device == "cuda" or not torch.allclose(start.get_weights()[name], tensor, atol=2e-3), name


def compute_bigram_key(seed=0, lr=0.1, batch_size=8, **options):
    network = make_builder("bigram", **options).build(seed)
    step = TrainingStep(
        network, load_installed("optimizers")["sgd"], Recipe("sgd", lr, 0.0, batch_size, "constant")
    ).train()
    example = step.make_example_inputs(
        BatchLoader(SHORT_ITEMS.train, network.layout, batch_size, seed).buckets[0]
    )
    return compute_build_key(trace_step(step, example).graph, example)


def test_seeds_and_rates_share_a_build_but_constants_and_shapes_do_not():
    assert compute_bigram_key() == compute_bigram_key(seed=1, lr=0.5)
    assert (
        len(
            {
                compute_bigram_key(),
                compute_bigram_key(alpha=0.2),
                compute_bigram_key(batch_size=9),
                compute_bigram_key(context=2),
            }
        )
        == 4
    )


@needs_compiler
def test_build_is_cached_in_any_directory_and_excluded_from_peak_memory(project):
    cache, temporary = project / "it's a cache", project / ("a long name " * 8)
    temporary.mkdir()
    (cache / "builds" / "killed.partial").mkdir(parents=True)
    peaks = []

    def run(cache, *flags):
        arguments = ("bigram", *QUICK_FLAGS, "--engine", "compiled", "--seeds", "1", *flags)
        row = run_to_rows(*arguments, env={"CHARBENCH_CACHE": str(cache), "TMPDIR": str(temporary)})["bigram"]
        peaks.append(row["peak_memory"] or 1)
        return row["engine"], row["cached"]

    unusable = project / "items.txt"  # a file, so no directory can be created there
    assert run(unusable) == ("eager", False)
    peaks.clear()
    assert run(cache) == ("compiled", False)  # a run whose build failed is not reused
    assert run(unusable) == ("compiled", True)
    (library,) = cache.glob("builds/*/step.so")
    modified_time = library.stat().st_mtime_ns
    assert run(cache, "--force") == ("compiled", False)
    assert library.stat().st_mtime_ns == modified_time
    assert max(peaks) < 1.05 * min(peaks)  # the compiler itself would add a third
    assert not list(cache.glob("builds/*.partial"))
    assert build_cache.is_build_intact(library.parent)
    library.write_bytes(library.read_bytes()[:5000])
    assert not build_cache.is_build_intact(library.parent)


@pytest.mark.parametrize(
    ("model", "options", "steps", "is_worthwhile"),
    [
        ("bigram", {}, 2000, False),
        ("bigram", {}, 20_000, True),
        ("bigram", {"context": 3}, 2000, True),
        ("mlp", {}, 2000, True),
        ("wavenet", {}, 2000, True),
        ("lstm", {}, 2000, False),
    ],
)
def test_step_is_compiled_only_if_the_build_is_amortized(model, options, steps, is_worthwhile):
    network = make_builder(model, **options).build(0)
    trainer = create_standard_learner(network, make_corpus().train, load_installed("optimizers")["muon"])
    step, loader = trainer.step, trainer.loader
    assert (
        aot_inductor.AOTInductorEngine().is_worthwhile(step.train(), loader.buckets, steps) == is_worthwhile
    )


def build_toy_network(change):
    class Toy(nn.Module):
        context = 1

        def __init__(self, vocab_size):
            super().__init__()
            self.table, self.calls = nn.Embedding(vocab_size, vocab_size), 0
            self.plain = torch.ones(())

        def forward(self, tokens):
            return self.table(tokens[:, 0]) * change(self, tokens)

    return make_builder(Toy).build(0)


def count_calls(module, tokens):
    module.calls += 1
    return min(1, module.calls / 5)


@needs_compiler
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (count_calls, "changes Python state (self.calls)"),
        (lambda module, tokens: random.random(), "changes Python state (random's state)"),
        (lambda module, tokens: module.plain.data.mul_(0.99) + 0, "changes Python state (self.plain)"),
        (lambda module, tokens: 1 if tokens.sum() > 3 else 2, "could not be compiled"),
    ],
)
def test_untraceable_model_runs_eagerly_with_a_note(change, reason):
    engine, intervals = train_network(build_toy_network(change), steps=3, engine="compiled")
    assert engine.name == "eager"
    assert reason in engine.note
    assert intervals[-1].progress == 1


class Slotted:
    __slots__ = ("calls",)

    def __init__(self):
        self.calls = 0

    def __call__(self, x):
        self.calls += 1
        return x


def record_call(calls, x):
    calls.append(1)
    return x


def count_in_default(x, calls=[]):  # noqa: B006
    return record_call(calls, x)


CALLS = []


def count_in_nested_code(x):
    return (lambda: record_call(CALLS, x))()


@needs_compiler
@pytest.mark.parametrize(
    "make",
    [Slotted, lambda: partial(record_call, []), lambda: count_in_default, lambda: count_in_nested_code, None],
    ids=["slots", "partial", "default argument", "nested code", "gradient hook"],
)
def test_python_counter_is_detected_in_any_container(make):
    class Toy(nn.Embedding):
        def __init__(self, vocab_size):
            super().__init__(vocab_size, vocab_size)
            self.count = make() if make else torch.clone
            if not make:
                self.weight.register_hook(Slotted())

        def forward(self, tokens):
            return self.count(super().forward(tokens))

    engine, _ = train_network(make_builder(Toy, kind="sequence").build(0), steps=1, engine="compiled")
    assert "changes Python state" in engine.note


def test_engine_falls_back_to_eager_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    engine, _ = train_network(make_builder("bigram").build(0), steps=1, engine="compiled")
    assert engine.name == "eager"
    assert "no C++ compiler" in engine.note


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv1d(5, 4, 3, dilation=2, padding=1),
        lambda: nn.Conv1d(5, 4, 2, stride=2),
        lambda: nn.LSTM(6, 4, 2, batch_first=True),
        lambda: nn.LSTM(6, 4, bias=False),
        lambda: nn.LSTM(6, 4, bidirectional=True),
        lambda: nn.GRU(6, 4, 3),
    ],
)
def test_rewritten_layer_matches_torch(make):
    torch.manual_seed(0)
    layer, x = make(), torch.randn(3, 5, 6)
    with RewriteMode():
        rewritten = layer(x)
    torch.testing.assert_close(rewritten, layer(x))


def test_tanh_approximation_is_accurate_and_stays_in_range():
    x = torch.cat([torch.linspace(-12, 12, 200_001), torch.tensor([-torch.inf, torch.inf])])
    tanh = DECOMPOSITIONS[torch.ops.aten.tanh.default](x)
    assert (tanh - x.double().tanh()).abs().max() < 1e-6
    assert tanh.abs().max() <= 1


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(("model", "options"), [("mlp", {"hidden": 9}), ("wavenet", {"hidden": 6})])
def test_onednn_rewrite_gives_the_same_gradients(model, options, monkeypatch):
    monkeypatch.setattr(machine, "has_amd_avx512", lambda: True)
    monkeypatch.setattr(matmul, "_MIN_MULTIPLICATIONS", 0)
    network = make_builder(model, **options).build(0)
    trainer = create_standard_learner(network, make_corpus().train, load_installed("optimizers")["muon"])
    step, loader = trainer.step, trainer.loader
    example = step.train().make_example_inputs(loader.buckets[0])
    graph = trace_step(step, example).graph
    matmul.rewrite_to_onednn(graph)
    assert "mm.default" not in graph.code
    state = {name: tensor.detach().clone() for name, tensor in get_named_tensors(step).items()}
    actual = graph(*example, *state.values())
    torch.testing.assert_close(list(actual), list(step(*example).values()))
    for name, role in step.roles.items():
        if role is Role.HIDDEN:  # Muon's batched products have updated these
            torch.testing.assert_close(state[f"model.{name}"], step.model.get_parameter(name))
