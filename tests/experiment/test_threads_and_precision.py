"""Runs with several threads, and in bfloat16."""

import os
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch

from charbench import machine
from charbench.executors.cores import CoreAllocator
from charbench.measure.speed import ReferenceWorkload
from charbench.worker import devices, host
from support import QUICK_FLAGS, get_usage_error, run_to_table, wait_until

SPY = """
import os, torch
from torch import nn
from charbench import hookimpl

class Spy(nn.Sequential):
    context = 1

    def __init__(self, vocab_size):
        super().__init__(nn.Embedding(vocab_size, 8), nn.Flatten(), nn.Linear(8, vocab_size))

    def forward(self, tokens):
        logits = super().forward(tokens)
        with open("seen.txt", "a") as file:
            print(self.training, logits.dtype, torch.get_num_threads(), file=file)
        return logits

@hookimpl
def register_models(register):
    register("spy", Spy, kind="window")
"""
needs_two_cores = pytest.mark.skipif(len(machine.list_usable_cores()) < 2, reason="there is one core")


def run_spy_model(*flags, **options):
    Path("spy.py").write_text(SPY)
    document = run_to_table("spy", "--plugin", "spy.py", *QUICK_FLAGS, "--seeds", "1", *flags, **options)
    return document, set(Path("seen.txt").read_text().splitlines())


@needs_two_cores
def test_a_run_gets_its_threads_and_its_precision_but_is_scored_in_float32(project):
    document, observed = run_spy_model("--threads", "2", "--precision", "bfloat16")
    precision = "bfloat16" if devices.has_bfloat16("cpu") else "float32"
    assert (document["rows"][0]["threads"], document["rows"][0]["precision"]) == (2, precision)
    assert {f"True torch.{precision} 2", "False torch.float32 2"} <= observed
    assert not any(line.startswith("False torch.bfloat16") for line in observed)


def test_run_falls_back_to_float32_with_a_note_without_bfloat16_instructions(project):
    document, observed = run_spy_model("--precision", "bfloat16", env={"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert document["rows"][0]["precision"] == "float32"
    assert any("no instructions for bfloat16" in note for note in document["notes"])
    assert not any("bfloat16" in line for line in observed)


def test_more_threads_than_cores_are_refused(project):
    assert "of this machine" in get_usage_error("run", "mlp:threads=1000", *QUICK_FLAGS)


def test_multithreaded_run_waits_for_whole_physical_cores(monkeypatch):
    monkeypatch.setattr(machine, "list_usable_cores", lambda: [0, 1, 2, 3])
    monkeypatch.setattr(machine, "list_physical_cores", lambda: [[0, 2], [1, 3]])
    allocator, events = CoreAllocator(4), []

    def reserve_two_threads():
        events.append("asked")
        with allocator.reserve(2):
            events.append("large")

    with allocator.reserve(1):
        thread = threading.Thread(target=reserve_two_threads)
        thread.start()
        wait_until(lambda: events)
        thread.join(0.1)
        events.append("small")
    thread.join()
    assert events == ["asked", "small", "large"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins a run")
def test_runs_are_pinned_to_different_physical_cores_first(monkeypatch, tmp_path):
    pinned = []
    monkeypatch.setenv("CHARBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(host, "_CORES", [[0, 1], [2, 3], [4, 5], [6, 7]])
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, cores: pinned.append(cores))
    with ExitStack() as reservations:
        for threads in (1, 2, 2, 1, 1):  # the second two-thread run finds too few cores, and takes none
            host.reserve_resources("cpu", threads, reservations)
    assert pinned == [[0], [2, 4], [6], [1]]


@needs_two_cores
def test_the_reference_workload_stays_on_one_thread(monkeypatch):
    observed = []
    monkeypatch.setattr(
        ReferenceWorkload, "_run_rounds", lambda self, rounds: observed.append(torch.get_num_threads())
    )
    torch.set_num_threads(2)
    try:
        ReferenceWorkload().measure_seconds()
        assert (set(observed), torch.get_num_threads()) == ({1}, 2)
    finally:
        torch.set_num_threads(1)
