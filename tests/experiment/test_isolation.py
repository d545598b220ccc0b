import os
from contextlib import chdir, closing, suppress
from pathlib import Path

import psutil
import pytest

import warm
from charbench.executors.local import LocalExecutor
from support import FIXTURES, NAMES, QUICK_FLAGS, run_to_rows, wait_until

PLUGINS = ("--plugin", FIXTURES / "unruly.py", "--plugin", FIXTURES / "tiny.py", *QUICK_FLAGS, "--seeds", "1")
TIMEOUT = 6 if warm.can_run({}) else 20  # a spawned worker must import torch first


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("unruly")
    (directory / "items.txt").write_text("\n".join(NAMES[:300]))
    return directory


@pytest.fixture(scope="module")
def rows(directory):
    models = "hangs raises exits segfaults killed meddles chatters late-leak tiny:optimizer=sgd:lr=1e30 tiny"
    return run_to_rows(
        *models.split(), *PLUGINS, "--timeout", TIMEOUT, "--jobs", "2", status=1, cwd=directory
    )


@pytest.mark.parametrize(
    ("model", "status", "cause", "expected_log_text"),
    [
        ("raises", "failed", "RuntimeError: <b>", "in fail"),
        ("exits", "failed", "sys.exit(0)", "Traceback"),
        ("segfaults", "failed", "SIGSEGV", "unruly.py"),
        ("killed", "failed", "lack of memory", "SIGKILL"),
        ("hangs", "timeout", f"timeout of {TIMEOUT} s", "in hang"),
        ("late-leak", "failed", "sees the future", "after training"),
        ("tiny:optimizer=sgd:lr=1e+30", "diverged", "lower --lr", "Traceback"),
    ],
)
def test_failed_row_has_its_cause_and_log_and_no_loss(
    rows, directory, model, status, cause, expected_log_text
):
    row = rows[model]
    assert row["status"] == status
    assert cause in row["error"]
    assert row["val_loss"] is row["runs"][0]["train_loss"] is None
    assert expected_log_text in (directory / row["runs"][0]["log"]).read_text()


def test_failing_rows_do_not_change_the_other_rows_losses(rows, project):
    assert (
        rows["tiny"]["val_loss"]
        == rows["chatters"]["val_loss"]
        == run_to_rows("tiny", *PLUGINS)["tiny"]["val_loss"]
    )


def list_processes_in(directory):
    """Return the other processes whose working directory is `directory`.

    An environment variable would not do as a marker: /proc shows a process's environment as of its exec,
    so it misses the forked server and workers.
    """
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if Path(process.cwd()) == directory and process.pid != os.getpid():
                processes.append(process)
    return processes


def test_no_process_is_left_behind(rows, directory):
    wait_until(lambda: not list_processes_in(directory), 5)
    with chdir(directory), closing(LocalExecutor()):
        assert list_processes_in(directory), "the check cannot detect a running server"


def test_failed_run_is_never_reused(rows, directory):
    (directory / rows["raises"]["runs"][0]["log"]).unlink()
    second_rows = run_to_rows("raises", "tiny", *PLUGINS, status=1, cwd=directory)
    assert (second_rows["raises"]["cached"], second_rows["tiny"]["cached"]) == (False, True)
    assert Path(directory, second_rows["raises"]["runs"][0]["log"]).exists()
