"""Rules about the code's layout that import-linter cannot check."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import charbench
from charbench import hashing, machine
from charbench.training import torch_internals
from support import ROOT, compute_loss, make_builder, make_corpus, train_network

PACKAGE = Path(charbench.__file__).parent


def test_private_torch_names_are_in_one_module():
    private_name_pattern = re.compile(
        r"\b(torch|aten)(\.\w+)*\.(_[a-zA-Z]|experimental)|from torch\S* import .*\b_[a-z]"
    )
    sources = [*PACKAGE.rglob("*.py"), *(ROOT / "plugins").rglob("*.py")]
    assert {path.name for path in sources if private_name_pattern.search(path.read_text())} == {
        "torch_internals.py"
    }


@pytest.mark.skipif(machine.get_compiler_version() is None, reason="there is no C++ compiler")
@pytest.mark.parametrize("model", ["mlp", "gru"])
def test_engine_falls_back_to_eager_without_private_tracing_api(model, monkeypatch):
    def raise_import_error(*arguments):
        raise ImportError("moved in this release")

    expected, network = (make_builder(model).build(0) for _ in range(2))
    train_network(expected)
    monkeypatch.setattr(torch_internals, "trace_graph", raise_import_error)
    engine, _ = train_network(network, engine="compiled")
    assert "moved in this release" in engine.note
    assert compute_loss(network, make_corpus().val) == pytest.approx(
        compute_loss(expected, make_corpus().val), abs=1e-5
    )


@pytest.mark.parametrize(
    ("file", "discards_runs"),
    [
        ("report/charts/curves.py", False),
        ("analysis/statistics.py", False),
        ("cli/run.py", False),
        ("data/reading/formats.py", False),
        ("training/engines/rewrites.py", True),
        ("data/layouts.py", True),
        ("measure/scoring.py", True),
    ],
)
def test_any_edit_discards_stored_runs_if_and_only_if_it_is_in_result_code(
    file, discards_runs, tmp_path, monkeypatch
):
    package_copy = shutil.copytree(PACKAGE, tmp_path / "charbench")
    monkeypatch.setattr(hashing, "_PACKAGE_DIRECTORY", package_copy)
    before = hashing.hash_source(hashing.RESULT_CODE)
    with (package_copy / file).open("r+") as source:  # "r+" fails if the file does not exist
        source.seek(0, os.SEEK_END)
        source.write("# Even a comment counts.\n")
    assert (hashing.hash_source(hashing.RESULT_CODE) != before) == discards_runs


def test_every_result_code_path_exists():
    """`hash_source` accepts a missing file, so a renamed module would silently go unhashed."""
    assert [path for path in hashing.RESULT_CODE if not (PACKAGE / path).exists()] == []


def test_every_module_that_a_run_imports_is_hashed_or_exempt():
    unhashed_prefixes = ("errors", "hashing", "hookspecs", "limits", "machine", "text", "plugins", "schema")
    unhashed_prefixes += ("atomic_files", "data.copy_detection")  # no record stores a copy metric
    script = (
        "import sys, charbench.worker.evaluation, charbench.worker.trial; "
        "print(*(m for m in sys.modules if m.startswith('charbench.')))"
    )
    completed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    hashed_prefixes = tuple(path.removesuffix(".py").replace("/", ".") for path in hashing.RESULT_CODE)
    names = [name.removeprefix("charbench.") for name in completed.stdout.split()]
    assert [name for name in names if not name.startswith((*hashed_prefixes, *unhashed_prefixes))] == ["data"]
