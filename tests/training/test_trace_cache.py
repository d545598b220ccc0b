"""The trace cache finds a build without tracing, and a wrong entry is harmless."""

import msgspec
import pytest

from charbench import machine
from charbench.schema.recipe import Recipe
from charbench.training.batches import BatchLoader
from charbench.training.engines import aot_inductor, selection
from charbench.training.engines.trace_cache import TraceCache
from charbench.training.step import TrainingStep
from charbench.training.timers import PhaseTimer
from support import load_installed, make_builder, make_corpus

pytestmark = pytest.mark.skipif(machine.get_compiler_version() is None, reason="there is no C++ compiler")


@pytest.fixture
def traces(monkeypatch, tmp_path):
    """Return the list of traced steps. Builds are replaced by interpreting their graphs."""
    traced, graphs, real_trace = [], {}, aot_inductor.trace_step

    def record_trace(step, example):
        traced.append(step)
        return real_trace(step, example)

    def store_graphs(builds):
        graphs.update({build.directory: build.trace.graph for build in builds})

    def load_graph(path):
        return lambda arguments: graphs[path.parent](*arguments)

    monkeypatch.setenv("CHARBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(aot_inductor, "trace_step", record_trace)
    monkeypatch.setattr(aot_inductor.build_cache, "build_in_subprocess", store_graphs)
    monkeypatch.setattr(aot_inductor.build_cache, "is_build_intact", graphs.__contains__)
    monkeypatch.setattr(aot_inductor.torch_internals, "load_library", load_graph)
    return traced


def prepare_bigram_engine(identity, batch_size=16, **options):
    network = make_builder("bigram", **options).build(0)
    step = TrainingStep(
        network, load_installed("optimizers")["sgd"], Recipe("sgd", 0.1, 0.0, batch_size, "constant")
    )
    buckets = BatchLoader(make_corpus().train, network.layout, batch_size, 0).buckets
    prepared = selection.prepare_engine(
        step, buckets, selection.EngineRequest("compiled", trace_cache=TraceCache(identity)), PhaseTimer()
    )
    return prepared.name, prepared.note


def test_a_step_is_traced_once_for_each_identity_and_shape(traces):
    for identity, batch_size, count in [("a", 16, 1), ("a", 16, 1), ("a", 8, 2), ("b", 8, 3), ("a", 16, 3)]:
        assert prepare_bigram_engine(identity, batch_size) == ("compiled", None)
        assert len(traces) == count


def test_entry_for_another_models_build_is_replaced(traces):
    prepare_bigram_engine("a")
    for _ in range(2):
        assert prepare_bigram_engine("a", alpha=5.0) == ("compiled", None)
        assert len(traces) == 2


@pytest.mark.parametrize("content", [b"", msgspec.json.encode({"key": "gone", "gradient_names": []})])
def test_corrupt_entry_costs_one_trace(traces, tmp_path, content):
    prepare_bigram_engine("a")
    (entry,) = tmp_path.glob("traces/*")
    entry.write_bytes(content)
    assert [prepare_bigram_engine("a"), prepare_bigram_engine("a")] == [("compiled", None)] * 2
    assert len(traces) == 2
