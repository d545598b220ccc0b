"""Other operating systems, as far as they can be emulated on Linux."""

import os
import resource
import sys
import tempfile
from pathlib import Path

import pytest

from charbench import machine
from charbench.storage.scratch import ScratchDirectory
from charbench.training import torch_internals
from charbench.worker import devices
from support import FIXTURES, QUICK_FLAGS, run_bench, run_to_rows

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulations need Linux")


def test_spawned_workers_with_windows_pipes_give_the_same_rows(project):
    Path("parent.py").write_text(
        (FIXTURES / "watchers.py").read_text().replace("event.error", "__import__('sys').orig_argv[-1]")
    )
    arguments = ("mlp", "segfaults", "--plugin", FIXTURES / "unruly.py", *QUICK_FLAGS, "--seeds", "1")
    forked_rows = run_to_rows(*arguments, "--out", "forked", status=1)
    # Each catalog would take a new process that imports torch, so only those of the two files are read.
    completed = run_bench(
        *("run", *arguments, "--plugin", "parent.py", "--format", "csv"),
        command=[sys.executable, "-c", "import warm; warm.run_cli_with_catalog_cache()"],
        env={"PYTHONPATH": f"{FIXTURES / 'like_windows'}:{FIXTURES.parent}"},
        status=1,
    )
    assert (
        f"mlp ok {forked_rows['mlp']['tokens_seen']} {forked_rows['mlp']['val_loss']} --multiprocessing-fork"
        in completed.stderr
    )
    assert "SIGSEGV" in completed.stdout


def test_macos_reports_the_chip_name_and_peak_memory(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(
        machine,
        "_read_command_output",
        lambda *command: "Apple M3 Pro" * (command[-1] == "machdep.cpu.brand_string"),
    )
    assert machine.get_cpu_info.__wrapped__()[0].startswith("Apple M3 Pro")
    monkeypatch.setattr(torch_internals, "has_compiled", lambda: False)
    assert devices.get_peak_memory("cpu") == resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    monkeypatch.setattr(torch_internals, "has_compiled", lambda: True)
    assert devices.get_peak_memory("cpu") is None  # it would be the compiler's


def test_orphaned_temporary_files_are_removed_and_those_in_use_are_kept(project, monkeypatch):
    temporary_paths = [
        Path("results", directory, ".0af3.partial")
        for directory in ("runs", "data", "tables/20270101-000000-00", "")
    ]
    for path in temporary_paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    os.utime(temporary_paths[-1], (0, 0))
    Path("results/.new.partial").touch()
    run_to_rows("ngram", *QUICK_FLAGS, "--seeds", "1")
    assert list(Path("results").rglob("*.partial")) == [Path("results/.new.partial")]

    monkeypatch.setattr(tempfile, "tempdir", str(project))
    in_use, abandoned = ScratchDirectory(), ScratchDirectory()
    abandoned._lock.release()
    ScratchDirectory()
    assert (in_use.path.exists(), abandoned.path.exists()) == (True, False)
