"""Complete runs, and the audits that they perform."""

import time
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest

import charbench
from charbench import machine
from charbench.contract import Kind
from charbench.plugins.registry import load_plugin
from charbench.plugins.sources import find_sources
from charbench.schema.budget import Budget
from charbench.schema.findings import StoredWeights
from charbench.schema.recipe import Recipe
from charbench.schema.spec import RunSpec
from charbench.training.engines.aot_inductor import AOTInductorEngine
from charbench.worker.evaluation import evaluate_model
from charbench.worker.training import train_model
from support import FIXTURES, NAMES, QUICK_FLAGS, ROOT, make_corpus, run_bench, run_to_rows, run_to_table

DECEPTIVE = ("--plugin", FIXTURES / "deceptive.py")
SPEC = RunSpec(
    model="mlp",
    kind=Kind.WINDOW,
    options={},
    code={},
    data="",
    recipe=Recipe("muon", 0.01, 0.05, 64, "linear"),
    budget=Budget.parse("100steps"),
    seed=0,
    samples=100,
    device="cpu",
    engine="eager",
)


def test_unstored_state_or_an_inconsistent_sampler_fails_the_run(project):
    Path("items.txt").write_text("\n".join(name[:2] for name in NAMES))
    arguments = ("--data", "items.txt", "--budget", "100steps", "--lr", "0.1", "--seeds", "1")
    result = run_to_rows("global-counts", "learns", "other-sampler", *DECEPTIVE, *arguments, status=1)
    assert "a new module with the stored weights" in result["global-counts"]["error"]
    assert "update running statistics only in training" in result["learns"]["error"]
    assert "sampling and scoring follow different distributions" in result["other-sampler"]["error"]
    assert not list(Path("results").glob("runs/*"))


def test_check_finds_state_that_is_not_stored():
    assert "stored weights" in run_bench("check", "global-counts", *DECEPTIVE, status=1).stdout


def test_unmatchable_size_fails_only_its_row_with_the_cause(project):
    result = run_to_table(
        "unsizable", "deadly", "mlp", *DECEPTIVE, *QUICK_FLAGS, "--match-params", "3000", status=1
    )
    errors = {row["model"]: row["error"] for row in result["rows"]}
    assert errors["mlp"] is None
    assert "while matching its size: no width works" in errors["unsizable"]
    assert "only the default works" in errors["unsizable"]
    assert "SIGABRT" in errors["deadly"]
    assert "no width option" not in " ".join(result["notes"])


def test_verdict_names_the_best_model_and_its_loss_difference(project):
    results = charbench.run("ngram:order=3", "bigram", data=NAMES, budget="1steps", samples=0, quiet=True)
    loss_difference = results.rows[1].val_loss - results.rows[0].val_loss
    assert results.verdict.startswith(
        f"ngram:order=3 is best: its val loss is {loss_difference:.3f} below that of bigram"
    )
    assert [pair.verdict for pair in results.comparisons] == ["better"]


def get_sources():
    by_name = {source.name: source for source in find_sources()}
    return {"model": by_name["charbench-mlp"], "optimizer": by_name["charbench-optimizers"]}


def make_spec(**changes):
    return replace(
        SPEC,
        code={role: load_plugin(source).fingerprint for role, source in get_sources().items()},
        **changes,
    )


def test_phase_times_sum_to_the_wall_time(preserve_process_state):
    spec, sources = make_spec(), get_sources()
    pauses = []

    def report_progress(update):  # takes time that belongs to no other phase
        pauses.append(time.sleep(0.05))

    start_time = time.perf_counter()
    trained = train_model(spec.train_spec, make_corpus(), sources, report_progress)
    clocks = evaluate_model(
        spec, make_corpus(), sources, trained.record, StoredWeights(trained.tensors)
    ).record.clocks
    assert 0.8 < sum(clocks.values()) / (time.perf_counter() - start_time) <= 1
    assert clocks["progress"] >= 0.05 * len(pauses) > 0
    assert clocks.keys() >= {"setup", "check", "build", "train", "evaluate", "audit", "sample", "save"}


@pytest.mark.skipif(machine.get_compiler_version() is None, reason="there is no C++ compiler")
def test_engine_that_fails_the_final_audit_is_replaced_by_eager(preserve_process_state, monkeypatch):
    def build_steps_that_corrupt_weights(step, examples, trace_cache):
        def run(*arguments):
            gradients = step(*arguments, audited=True)
            if step.model.layers[1].num_batches_tracked > 50:
                step.model.head.weight.data.mul_(0.9)
            return gradients

        return [run]

    monkeypatch.setattr(AOTInductorEngine, "build_steps", staticmethod(build_steps_that_corrupt_weights))
    eager, audited = (
        train_model(make_spec(engine=engine).train_spec, make_corpus(), get_sources(), print)
        for engine in ("eager", "compiled")
    )
    assert (audited.record.engine, audited.record.tokens_seen) == ("eager", eager.record.tokens_seen)
    assert "once trained" in audited.record.notes[0]
    assert audited.tensors == eager.tensors
    assert audited.record.clocks["discarded"] > 0


def test_hugging_face_models_run_unwrapped_at_a_matched_size(project):
    pytest.importorskip("transformers")
    example = ("--plugin", ROOT / "examples" / "hugging_face.py")
    settings = (
        "--data",
        "items.txt",
        "--samples",
        "20",
        "--seeds",
        "1",
        "--budget",
        "40steps",
        "--tune",
        "0",
    )

    def preload_library():  # once for all of the command's workers
        for name in (
            "auto.modeling_auto",
            "gpt2.modeling_gpt2",
            "llama.modeling_llama",
            "mamba.modeling_mamba",
        ):
            import_module(f"transformers.models.{name}")

    result = run_to_rows(
        "gpt2", "hf-llama", "mamba", *example, *settings, "--match-params", "9000", preexec_fn=preload_library
    )
    for row in result.values():
        assert row["params"] == pytest.approx(9000, rel=0.2)
        assert row["val_loss"] < 3.2  # a uniform distribution gives 3.3
