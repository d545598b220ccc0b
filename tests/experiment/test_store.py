"""Interruptions, damage and edits lose no finished run and reuse no stale one."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import charbench
from support import COMMAND, FIXTURES, QUICK_FLAGS, get_usage_error, run_bench, run_to_rows, wait_until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
TINY = (FIXTURES / "tiny.py").read_text()


def list_records():
    return sorted(Path("results/runs").glob("*.json"))


def edit_file(path, old, new):
    """Replace `old` with `new` once, preserving the file's size and mtime."""
    path = Path(path)
    before = path.stat()
    path.write_text(path.read_text().replace(old, new, 1))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_command_resumes_with_only_the_missing_runs(project, signal_number):
    blocking_code = (
        "self.context = 2\n        while width == 9 and __import__('os').path.exists('wait'): pass"
    )
    Path("tiny.py").write_text(
        TINY.replace("self.context = 2", blocking_code).replace(
            "width == 9", "width == 9 and nn.Linear(1, 1).weight.is_cpu"
        )
    )
    Path("wait").touch()
    arguments = ("tiny:width=8,9", "--plugin", "tiny.py", *QUICK_FLAGS, "--seeds", "1", "--jobs", "1")

    def restore_sigint():  # a background shell ignores it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [*COMMAND, "run", *arguments], stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as command:
        wait_until(list_records)
        descendants = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(signal_number)
        assert "Traceback" not in command.stderr.read()
    assert command.returncode == (130 if signal_number == signal.SIGINT else -9)
    wait_until(
        lambda: all(
            not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in descendants
        ),
        10,
    )
    Path("wait").unlink()
    assert {name: row["cached"] for name, row in run_to_rows(*arguments).items()} == {
        "tiny:width=8": True,
        "tiny:width=9": False,
    }


def test_a_full_disk_loses_no_finished_run(project):
    import resource

    arguments = ("bigram", "mlp", *QUICK_FLAGS, "--seeds", "1", "--jobs", "1")
    completed = run_bench(
        "run",
        *arguments,
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000,) * 2),
    )
    assert "cannot write" in completed.stderr.splitlines()[-1]
    assert not list(Path("results").rglob("*.partial"))
    assert {name: row["cached"] for name, row in run_to_rows(*arguments).items()} == {
        "bigram": True,
        "mlp": False,
    }


def test_concurrent_commands_share_a_results_directory(project):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: run_bench("run", "bigram", "ngram", *QUICK_FLAGS), "ab"))
    first_characters, second = map(charbench.load_results, Path("results/tables").iterdir())
    assert [row.val_loss for row in first_characters.rows] == [row.val_loss for row in second.rows]
    assert len([first_characters.store.load_run(path.stem) for path in list_records()]) == 6


def test_a_damaged_record_is_reported_and_run_again(project):
    arguments = ("run", "ngram", *QUICK_FLAGS, "--seeds", "4", "--format", "json")
    run_bench(*arguments)
    truncated, altered, without_weights, _ = list_records()
    truncated.write_text(truncated.read_text()[:100])
    edit_file(altered, '"val_loss":2', '"val_loss":1')
    without_weights.with_suffix(".safetensors").write_bytes(b"")
    completed = run_bench(*arguments)
    assert completed.stderr.count("running it again") == 3 + 1  # the training shares the emptied weights
    runs = json.loads(completed.stdout)["rows"][0]["runs"]
    assert sum(run["cached"] for run in runs) == 3  # only the run without weights is trained again
    assert len({run["val_loss"] for run in runs}) == 1


def test_editing_a_plugin_its_imports_or_the_data_invalidates_the_run(project):
    Path("code").mkdir()
    Path("code/helper.py").write_text("SCALE = 1")
    Path("code/lazy.py").write_text("SCALE = 1")
    Path("scale.txt").write_text("1")
    scaled_forward = (
        "import helper, lazy\n        return 1 * helper.SCALE * lazy.SCALE * self.scale * self.head("
    )
    reading_code = "self.context, self.scale = 2, int(open('scale.txt').read())"
    Path("code/tiny.py").write_text(
        TINY.replace("return self.head(", scaled_forward).replace("self.context = 2", reading_code)
    )

    def run_tiny():
        row = run_to_rows("tiny", "--plugin", "code/tiny.py", *QUICK_FLAGS, "--seeds", "1")["tiny"]
        return row["cached"], row["val_loss"]

    losses = {run_tiny()[1]}
    assert run_tiny() == (True, *losses)
    first_characters = Path("items.txt").read_text()[:3]
    for change in (
        ("code/tiny.py", "n 1 *", "n 2 *"),
        ("code/lazy.py", "1", "2"),
        ("scale.txt", "1", "2"),
        ("items.txt", first_characters, "qqq"),
    ):
        edit_file(*change)
        cached, loss = run_tiny()
        assert not cached
        assert loss not in losses
        losses.add(loss)


def test_table_with_a_newer_format_version_is_rejected(project):
    Path("table.json").write_text('{"format_version": 99}')
    assert "newer charbench" in get_usage_error("compare", "table.json", "table.json")
