"""End-to-end studies on a second device: the mock device, and a GPU if available. `tox -e gpu` runs these."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from charbench.training.engines.cuda_graphs import CUDAGraphEngine
from charbench.training.engines.eager import make_in_place_step
from charbench.training.module_tensors import get_named_tensors
from charbench.training.standard import create_standard_learner
from support import (
    FIXTURES,
    MODELS,
    QUICK_FLAGS,
    create_trainer,
    install_mock_device,
    load_installed,
    make_builder,
    make_corpus,
    make_dialogue,
    needs_cuda,
    run_bench,
    run_to_table,
)

SINGLE_RUN_FLAGS = ("--seeds", "1", "--tune", "0", "--budget", "4steps")


@pytest.fixture(params=["mock", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def get_val_losses(table, device):
    return {row["variant"]: row["val_loss"] for row in table["rows"] if row["device"] == device}


def test_every_model_matches_its_cpu_loss_and_mixing_devices_fails(project, device):
    Path("mixed.py").write_text(
        (FIXTURES / "tiny.py")
        .read_text()
        .replace(".flatten(1))", ".flatten(1)) + torch.zeros(1)")
        .replace("from torch", "import torch\nfrom torch")
    )
    settings = (
        "mlp:pool=prefix:average=0.5:clip=1:optimizer=adamw",
        "--all",
        "--plugin",
        "mixed.py",
        "--samples",
        "20",
    )
    environment = install_mock_device(project) | {"MOCK_DEVICE_LOG": str(project / "taken")}
    table = run_to_table(
        *settings,
        "--data",
        "items.txt",
        *SINGLE_RUN_FLAGS,
        "--device",
        f"cpu,{device}",
        env=environment,
        status=1,
    )
    on_cpu, on_device = get_val_losses(table, "cpu"), get_val_losses(table, device)
    assert (on_cpu.pop("tiny") > 0, on_device.pop("tiny")) == (True, None)
    assert "same device" in table["rows"][-1]["error"]
    assert len(on_cpu) == len(MODELS)
    assert on_device == pytest.approx(on_cpu, abs=1e-3)
    if device == "mock":  # the runs are distributed over both mock devices
        assert set(Path("taken").read_text().split()) == {"0", "1"}


def test_text_search_runs_on_the_device_and_its_model_loads_without_it(project, device):
    Path("play.txt").write_text(make_dialogue(3000), encoding="utf-8")
    text = ("--data", "play.txt", "--as", "text", "--block", "16", "--samples", "0", "--tokenizer", "bytes")
    study = ("wavenet", "--match-params", "2K", "--budget", "1Mflops", "--seeds", "1", "--device", device)
    (row,) = run_to_table(*study, *text, env=install_mock_device(project))["rows"]
    assert len(row["trials"]) >= 3
    assert len(run_bench("sample", "wavenet", "--max-length", "30").stdout) == 31


TRANSFER_SCRIPT = """
import torch, mock_device
from support import make_builder, make_corpus, compute_loss, make_text_corpus
from charbench.measure.sampling import Sampler, SamplingOptions
network = make_builder("mlp").build(0, "mock")
compute_loss(network, make_corpus().val)
print(mock_device.transfer_stats.entries == len(make_corpus().val.tokens))
mock_device.transfer_stats.waits = 0
drawn = Sampler(network, 0).sample_items(200, SamplingOptions(max_length=32))
print(drawn.lengths.max(), mock_device.transfer_stats.waits)
network = make_builder("mlp", make_text_corpus()).build(0, "mock")
print(len(Sampler(network, 0).sample_passages(2, SamplingOptions(max_length=20), make_text_corpus())[0]))
"""


def test_scoring_transfers_one_value_per_token_and_sampling_rarely_synchronizes(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{install_mock_device(project)['PYTHONPATH']}:{FIXTURES.parent}")
    output = subprocess.check_output([sys.executable, "-c", TRANSFER_SCRIPT], text=True)
    assert output.split() == ["True", "33", "5", "20"]


def test_a_factory_cannot_lower_the_precision_of_products():
    def build_model(vocab_size):
        torch.set_float32_matmul_precision("medium")
        return nn.Embedding(vocab_size, vocab_size)

    make_builder(build_model, kind="sequence").build(0)
    assert torch.get_float32_matmul_precision() == "highest"


def test_in_place_step_keeps_reallocated_weights_at_their_original_address():
    class Reallocating(nn.Embedding):
        def __init__(self, vocab_size):
            super().__init__(vocab_size, vocab_size)

        def forward(self, tokens):
            with torch.no_grad():
                self.weight.set_(self.weight.clone())  # as cuDNN does to a recurrent layer's weights
            return super().forward(tokens)

    network = make_builder(Reallocating, kind="sequence").build(0)
    trainer = create_standard_learner(network, make_corpus().train, load_installed("optimizers")["sgd"])
    step, loader = trainer.step, trainer.loader
    storage = get_named_tensors(step)["model.weight"].detach()
    before = storage.clone()
    make_in_place_step(step.train())(*step.make_example_inputs(loader.buckets[0]))
    assert storage.data_ptr() == network.module.weight.data_ptr()
    assert not torch.equal(storage, before)


def test_dropout_inside_cudnn_is_never_captured():
    def find_reason(**options):
        step = create_trainer(make_builder("lstm", **options).build(0)).step
        return CUDAGraphEngine().find_unsupported_reason(step)

    assert "cuDNN" in find_reason(depth=2, dropout=0.1)
    assert find_reason(dropout=0.1, weight_drop=0.1) is None


@needs_cuda
def test_cuda_graph_with_weight_drop_matches_eager_and_its_memory_is_counted(project):
    arguments = (
        "lstm:weight_drop=0.2",
        *QUICK_FLAGS,
        "--budget",
        "200steps",
        "--seeds",
        "1",
        "--device",
        "cuda",
    )
    eager, graph = (
        run_to_table(*arguments, "--engine", engine)["rows"][0] for engine in ("eager", "compiled")
    )
    assert graph["engine"] == "compiled"
    assert graph["val_loss"] == pytest.approx(eager["val_loss"], abs=0.02)
    assert graph["peak_memory"] >= eager["peak_memory"] / 2
