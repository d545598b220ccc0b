"""A real scheduler and two workers on loopback. The workers have another working directory."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from charbench.executors import cluster as cluster_executor
from charbench.executors.interface import run_in_background
from support import (
    FIXTURES,
    QUICK_FLAGS,
    RESUMABLE_FLAGS,
    get_usage_error,
    install_mock_device,
    make_dialogue,
    run_bench,
    run_to_rows,
    run_to_table,
    start_bench,
    wait_until,
)

distributed = pytest.importorskip("distributed")


def find_free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture
def cluster(tmp_path_factory):
    address, directory = find_free_address(), tmp_path_factory.mktemp("cluster")
    commands = [["scheduler", "--host", address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]]
    commands += [
        [
            "worker",
            address,
            "--host",
            "127.0.0.1",
            "--nthreads",
            "1",
            "--no-nanny",
            "--no-dashboard",
            "--preload",
            "warm",
        ]
    ] * 2
    environment = os.environ | install_mock_device(directory)
    environment["PYTHONPATH"] += os.pathsep + str(FIXTURES.parent)
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command],
            cwd=directory,
            env=environment,
            stderr=subprocess.DEVNULL,
        )
        for command in commands
    ]
    try:
        with distributed.Client(address, timeout=60) as client:
            client.wait_for_workers(2, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_cluster_reproduces_local_losses_after_losing_a_worker(project, cluster):
    address, workers = cluster
    device_arguments = (
        "bigram",
        "--data",
        "items.txt",
        "--budget",
        "40steps",
        "--samples",
        "20",
        "--tune",
        "0",
    )
    device_arguments += ("--seeds", "6", "--device", "mock", "--out", "device")
    with distributed.Client(address) as client, distributed.get_task_stream(client) as tasks:
        completed = run_bench(
            "run", *device_arguments, "--plugin", FIXTURES / "watchers.py", "--scheduler", address
        )
    assert "printer: bigram training" in completed.stderr
    seconds = [
        (task["startstops"][-1]["stop"] - task["startstops"][-1]["start"], task["worker"])
        for task in tasks.data
    ]
    assert len({worker for _, worker in sorted(seconds)[-6:]}) == 2  # the longest tasks are the runs

    shutil.copytree(FIXTURES, "code")
    arguments = ("mlp", "chatters", "segfaults", "--plugin", "code/unruly.py", *QUICK_FLAGS, "--seeds", "4")
    arguments += ("--tune", "auto")
    local_rows = run_to_rows(*arguments, "--out", "local", status=1)
    remote = start_bench("run", *arguments, "--scheduler", address, "--format", "json")
    wait_until(lambda: list(Path("results/runs").glob("*.json")))
    workers[0].kill()
    shutil.rmtree("code")
    remote_rows = {row["variant"]: row for row in json.loads(remote.wait().stdout)["rows"]}
    for name in ("mlp", "chatters"):
        assert [run["val_loss"] for run in remote_rows[name]["runs"]] == [
            run["val_loss"] for run in local_rows[name]["runs"]
        ]
    assert "SIGSEGV" in remote_rows["segfaults"]["error"]
    assert len(list(Path("results/runs").glob("*.safetensors"))) == 8

    timed_out_rows = run_to_rows(
        "hangs",
        "--plugin",
        FIXTURES / "unruly.py",
        *QUICK_FLAGS,
        "--seeds",
        "1",
        "--timeout",
        "2",
        "--scheduler",
        address,
        status=1,
    )
    assert timed_out_rows["hangs"]["status"] == "timeout"
    text_arguments = (
        "ngram:order=3:tokenizer=chars,bytes",
        "--data",
        "play.txt",
        "--seeds",
        "1",
        "--samples",
        "1",
    )
    Path("play.txt").write_text(make_dialogue(), encoding="utf-8")
    losses = [
        [row["val_loss"] for row in run_to_rows(*text_arguments, *flags).values()]
        for flags in (("--out", "local"), ("--scheduler", address))
    ]
    assert losses[0] == losses[1]
    assert "on no worker" in get_usage_error(
        "run", "mlp", *QUICK_FLAGS, "--scheduler", address, "--device", "cuda:99"
    )

    def list_descendants():
        """Return the worker's descendants, except its direct children, which only start servers."""
        children = psutil.Process(workers[1].pid).children()
        return [process for child in children for process in child.children(recursive=True)]

    hanging_arguments = ("hangs", "--plugin", FIXTURES / "unruly.py", *QUICK_FLAGS, "--scheduler", address)
    killed_command = start_bench("run", *hanging_arguments)
    wait_until(lambda: len(list_descendants()) >= 3)  # the server, the run, and the run's child
    killed_command.wait(timeout=0)
    wait_until(lambda: not list_descendants(), 30)


def test_training_continues_after_a_lost_worker_and_an_interrupt(project, cluster):
    address, workers = cluster
    slow_file = Path(psutil.Process(workers[0].pid).cwd(), "slow")
    reached = slow_file.with_name("reached")
    local_arguments = (*RESUMABLE_FLAGS, "dropping", "--schedule", "wsd", "--engine", "eager")
    arguments = (*local_arguments, "--scheduler", address)
    expected = run_to_rows(*local_arguments, "--out", "local")["dropping"]["val_loss"]

    def assert_resumed(row):
        assert (row["val_loss"], row["resumed_tokens"] > 0) == (expected, True)
        assert not list(Path().glob("*/checkpoints/*"))

    slow_file.touch()
    command = start_bench("run", *arguments)
    wait_until(reached.exists)
    command.terminate()
    command.wait()
    slow_file.unlink()
    assert_resumed(run_to_rows(*arguments)["dropping"])

    reached.unlink()
    slow_file.touch()
    rows = run_in_background(lambda: run_to_rows(*arguments, "--out", "lost", "--checkpoint-every", "0.01"))
    wait_until(
        lambda: reached.exists() and reached.read_text() and list(Path("lost/checkpoints").glob("[!.]*"))
    )
    ancestors = {process.pid for process in psutil.Process(int(reached.read_text())).parents()}
    next(worker for worker in workers if worker.pid in ancestors).kill()
    slow_file.unlink()
    assert_resumed(rows.result()["dropping"])
    rows = run_to_table(*arguments, "--budget", "600steps")["rows"]
    (longer,) = (row for row in rows if row["budget"] == "600steps")
    assert longer["resumed_tokens"] == pytest.approx(0.3 * longer["tokens_seen"], rel=0.01)


def test_result_transfer_may_outlast_the_status_poll(monkeypatch):
    monkeypatch.setattr(cluster_executor, "_STATUS_POLL_SECONDS", 0.01)
    gather = distributed.Scheduler.gather

    async def gather_slowly(scheduler, *arguments, **keywords):
        await asyncio.sleep(0.1)
        return await gather(scheduler, *arguments, **keywords)

    monkeypatch.setattr(distributed.Scheduler, "gather", gather_slowly)
    monkeypatch.setattr(cluster_executor, "_WORKER_TIMEOUT", 20)
    with distributed.LocalCluster(n_workers=1, processes=False, dashboard_address=None) as local_cluster:
        executor = cluster_executor.ClusterExecutor(local_cluster.scheduler_address, "version", None)
        with executor._client as client:
            futures = client.map(abs, range(0, -8, -1))
            waits = [
                run_in_background(partial(executor._wait_for_result, future, [], "cpu")) for future in futures
            ]
            assert [wait.result() for wait in waits] == list(range(8))


def test_unreachable_scheduler_is_a_usage_error(project):
    assert "cannot reach a Dask scheduler" in get_usage_error(
        "run", "mlp", *QUICK_FLAGS, "--scheduler", find_free_address()
    )
