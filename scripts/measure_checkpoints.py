"""Measure what checkpoints cost, and check that killed runs end with the weights of unbroken ones.

python scripts/measure_checkpoints.py cost
python scripts/measure_checkpoints.py kills TEXT_FILE [KILLS FOR EACH SETUP]

`kills` sends SIGKILL to the command and all its descendants, or to a Dask worker and all of its, at a random
time after a new checkpoint. A temporary file that it leaves shows that the kill came during a save.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, chdir, suppress
from pathlib import Path
from typing import Any

import psutil
from safetensors.numpy import load_file

COMMAND = [sys.executable, "-m", "charbench", "run", "--seeds", "1", "--samples", "0", "--format", "json"]
RECIPE = ["--lr", "0.01", "--average", "0.5", "--checkpoint-every", "0.01"]
SCHEDULER = "tcp://127.0.0.1:18786"


def run_bench(*arguments: str) -> dict[str, Any]:
    """Return the only row of a `bench run`."""
    output = subprocess.run([*COMMAND, *arguments], capture_output=True, check=True).stdout
    return json.loads(output)["rows"][0]


def measure_cost() -> None:
    """Print the time that training pauses for the first two checkpoints. AdamW has the largest state."""
    row = run_bench(
        "mlp", "--match-params", "10M", "--optimizer", "adamw", "--lr", "1e-3", "--budget", "130s"
    )
    seconds = row["runs"][0]["clocks"]["checkpoint"] / 2
    print(f"{row['params']:,} parameters: {seconds:.2f} s a checkpoint, or {seconds / 60:.2%} of training")


def kill_tree(pid: int) -> None:
    root = psutil.Process(pid)
    for process in [*root.children(recursive=True)[::-1], root]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def wait_for_checkpoint(command: subprocess.Popen[bytes]) -> bool:
    """Wait for a new checkpoint and a random time more. Return False if `command` has ended instead."""
    started = time.time()
    while command.poll() is None:
        with suppress(FileNotFoundError):
            if any(path.stat().st_mtime > started for path in Path("killed/checkpoints").glob("[!.]*")):
                time.sleep(random.uniform(0, 0.6))
                return True
        time.sleep(0.01)
    return False


def check_kills(arguments: list[str], kill_count: int, start_worker: Callable[[], int] | None = None) -> str:
    expected = run_bench(*arguments, "--out", "unbroken")
    arguments = [*arguments, "--out", "killed", *(["--scheduler", SCHEDULER] if start_worker else [])]
    done_count, temporary_files, command = 0, set[Path](), None
    while done_count < kill_count:
        if not (command and start_worker):
            command = subprocess.Popen(
                [*COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        victim = start_worker() if start_worker else command.pid
        if not wait_for_checkpoint(command):
            break
        kill_tree(victim)
        done_count += 1
        temporary_files.update(Path("killed/checkpoints").glob(".*"))
    if command and start_worker:
        start_worker()
        command.wait()
    row = run_bench(*arguments)
    weights, expected_weights = (
        {
            name: array.tobytes()
            for name, array in load_file(f"{out}/runs/{result['runs'][0]['id']}.safetensors").items()
        }
        for out, result in (("killed", row), ("unbroken", expected))
    )
    return (
        f"{row['engine']}, {done_count} kills ({len(temporary_files)} left a partial file), last resumed at "
        f"{row['resumed_tokens'] / row['tokens_seen']:.0%}; same weights: {weights == expected_weights}"
    )


def measure_kills(text_file: str, kill_count: int) -> None:
    on_list = ["wavenet:dropout=0.1", *RECIPE, "--pool", "prefix", "--budget", "600Ktokens"]
    on_text = [
        "wavenet:dropout=0.1",
        *RECIPE,
        "--data",
        text_file,
        "--block",
        "64",
        "--budget",
        "600Ktokens",
    ]
    for name, arguments in (("list", on_list), ("text", on_text)):
        for engine in ("eager", "compiled"):
            print(f"{name}: {check_kills([*arguments, '--engine', engine], kill_count)}", flush=True)
    with ExitStack() as cluster:

        def start_dask(*arguments: str) -> int:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, "--no-dashboard"],
                stderr=subprocess.DEVNULL,
                cwd=cluster.enter_context(tempfile.TemporaryDirectory()),
            )
            cluster.callback(process.kill)
            return process.pid

        def start_worker() -> int:
            return start_dask("worker", SCHEDULER, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny")

        start_dask("scheduler", "--host", SCHEDULER, "--dashboard-address", "127.0.0.1:0")
        time.sleep(10)
        arguments = [*on_list, "--engine", "eager", "--clip", "1"]
        print(f"Dask: {check_kills(arguments, kill_count, start_worker)}")


if __name__ == "__main__":
    paths = [str(Path(path).absolute()) for path in sys.argv[2:3]]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        if sys.argv[1:] == ["cost"]:
            measure_cost()
        else:
            measure_kills(paths[0], int(sys.argv[3]) if sys.argv[3:] else 20)
