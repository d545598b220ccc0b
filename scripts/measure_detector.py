"""Measure how often `bench regress` and `bench compare` detect a slowdown, or flag unchanged code.

python scripts/measure_detector.py [TRIALS FOR EACH LINE]

The slowdown is a redundant matrix product in a small MLP, calibrated for each engine. Every trial starts its
own commands, so no run or table is reused. A busy machine has two other processes per core.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager
from functools import partial
from itertools import cycle, product
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

PLUGIN_TEMPLATE = """
import torch
from charbench import hookimpl
from charbench_models.mlp import MLP

class Probe(MLP):
    def __init__(self, vocab_size):
        super().__init__(vocab_size)
        self.register_buffer("ballast", torch.ones({rows}, 128))
        self.register_buffer("square", torch.ones(128, 128))

    def forward(self, tokens):
        logits = super().forward(tokens)
        return (logits + 1e-20 * (self.ballast @ self.square)[0, 0]) if self.training else logits

@hookimpl
def register_models(register):
    register("probe", Probe, kind="window")
"""
LOAD_PROGRAM = """
import numpy
memory = numpy.ones(2**22)
while True:
    memory += 1
"""
ENGINES, BUDGETS = ("eager", "compiled"), ("100steps", "1000steps")
PROBE_ARGUMENTS = ("probe", "--plugin", "probe.py", "--tune", "0", "--samples", "0")
COMMIT_COUNT = 16

JsonOutput = dict[str, Any]


def run_git(*arguments: str) -> str:
    identity = ("-c", "user.name=probe", "-c", "user.email=probe@example.org")
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def write_probe(row_count: int) -> None:
    Path("probe.py").write_text(PLUGIN_TEMPLATE.format(rows=row_count), encoding="utf-8")


def commit_probe() -> str:
    run_git("add", "probe.py")
    run_git("commit", "--allow-empty", "--message", "A change")
    return run_git("rev-parse", "HEAD")


def run_bench(*arguments: str) -> JsonOutput:
    command = [sys.executable, "-m", "charbench", *arguments, "--format", "json"]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode > 1:
        raise RuntimeError(process.stderr)
    return json.loads(process.stdout)


def regress(row_count: int, *flags: str) -> JsonOutput:
    write_probe(row_count)
    return run_bench("regress", *PROBE_ARGUMENTS, "--base", "HEAD", "--max-slowdown", "0.02", *flags)


def compare(row_count: int, *flags: str) -> JsonOutput:
    with tempfile.TemporaryDirectory() as out:
        for side, side_row_count in (("base", 1), ("new", row_count)):
            write_probe(side_row_count)
            run_bench("run", *PROBE_ARGUMENTS, *flags, "--out", f"{out}/{side}")
        return run_bench("compare", f"{out}/base", f"{out}/new")


def get_slowdown(output: JsonOutput) -> float:
    return -next(change["change"] for change in output["changes"] if change["figure"] == "speed")


def calibrate_slowdowns(engine: str) -> dict[float, int]:
    """Return the extra matrix's row count for each slowdown, and warm the build cache for the trials."""
    flags, row_count = ("--engine", engine, "--budget", BUDGETS[0]), 600
    fraction = get_slowdown(regress(row_count, *flags))
    time_per_row = fraction / (1 - fraction) / row_count
    sizes = {target: round(target / (1 - target) / time_per_row) for target in (0.05, 0.1)}
    for row_count in sizes.values() if engine == "compiled" else ():
        write_probe(row_count)
        run_bench("run", *PROBE_ARGUMENTS, *flags, "--seeds", "1")
    return {0: 1, **sizes}


@contextmanager
def simulate_load(state: str) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(2 * (os.process_cpu_count() or 1) if state == "busy" else 0):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", LOAD_PROGRAM])).kill)
        yield


def report_trials(title: str, trials: list[Callable[[], JsonOutput]]) -> None:
    fractions, seconds, statuses = [], [], Counter[str]()
    for trial in trials:
        started = perf_counter()
        output = trial()
        seconds.append(perf_counter() - started)
        fractions.append(get_slowdown(output))
        statuses[output["status"]] += 1
    print(
        f"{title}: {dict(statuses)}; {fmean(fractions):.1%} slower "
        f"({min(fractions):.1%} to {max(fractions):.1%}); "
        f"{fmean(seconds):.0f} s a trial, {max(seconds):.0f} at most",
        flush=True,
    )


def bisect(row_count: int) -> None:
    """Time `--bisect` where commit 11 adds the slowdown, and commit 8, which is tried first, is broken."""
    base, commits = run_git("rev-parse", "HEAD"), []
    for index in range(COMMIT_COUNT):
        write_probe(row_count if index >= 10 else 1)
        if index == 7:
            Path("probe.py").write_text("def", encoding="utf-8")
        commits.append(commit_probe())
    started = perf_counter()
    output = run_bench(
        "regress", *PROBE_ARGUMENTS, "--base", base, "--bisect", "--engine", "eager", "--budget", BUDGETS[0]
    )
    print(f"bisect: right is {output['first_bad'] == commits[10]}, in {perf_counter() - started:.0f} s")


def main(count: int) -> None:
    run_git("init", "--quiet")
    write_probe(1)
    commit_probe()
    row_counts = {engine: calibrate_slowdowns(engine) for engine in ENGINES}
    lines = [(state, regress, fraction) for state in ("quiet", "busy") for fraction in (0, 0.05)]
    lines += [("quiet", compare, 0), ("quiet", compare, 0.1), ("busy", compare, 0)]
    for state, command, fraction in lines:
        setups = zip(range(count), cycle(product(ENGINES, BUDGETS)), strict=False)
        trials: list[Callable[[], JsonOutput]] = [
            partial(command, row_counts[engine][fraction], "--engine", engine, "--budget", budget)
            for _, (engine, budget) in setups
        ]
        with simulate_load(state):
            report_trials(f"{command.__name__}, {state}, meant to be {fraction:.0%} slower", trials)
    bisect(row_counts["eager"][0.1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(int(sys.argv[1]) if sys.argv[1:] else 15)
