"""Timings as ratios to a plain PyTorch loop that runs between the benchmark's rounds."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any

import pytest
import torch
from torch import nn

from charbench import machine
from charbench.testing import baselines
from charbench.worker.host import limit_threads

_ROUNDS, _REFERENCE_STEPS = 9, 25
_MAX_RETRY_ROUNDS = 45  # before a test fails
_OTHER_CPU_FACTOR = 2.0  # multiplies the allowed ratio if the baseline is from another processor


@cache
def make_reference_loop(device: str = "cpu") -> Callable[[], float]:
    """Return a function that times the published hierarchical model, in seconds per step.

    The model trains eagerly, with a batch size of 32 and `torch.optim.SGD`.
    """
    layers: list[nn.Module] = [nn.Embedding(27, 10)]
    for width, pairs in ((10, 4), (68, 2), (68, 1)):
        layers += [
            nn.Flatten(0),
            nn.Unflatten(0, (32 * pairs, 2 * width)),
            nn.Linear(2 * width, 68, bias=False),
        ]
        layers += [nn.BatchNorm1d(68), nn.Tanh()]
    model = nn.Sequential(*layers, nn.Linear(68, 27)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    batches = torch.randint(27, (_REFERENCE_STEPS, 32, 9)).to(device)

    def time_steps() -> float:
        start_time = perf_counter()
        for batch in batches:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch[:, :8]), batch[:, 8]).backward()
            optimizer.step()
        torch.get_device_module(device).synchronize()
        return (perf_counter() - start_time) / _REFERENCE_STEPS

    return time_steps


def assert_ratio(
    benchmark: Any, name: str, workload: Callable[[], object], tolerance: float, path: Path, accept: bool
) -> None:
    """Raise `AssertionError` if the time of `workload`, relative to the plain loop, exceeds its baseline.

    Both are measured by their fastest round, which other load on the machine affects least.
    """
    __tracebackhide__ = True
    reference_seconds: list[float] = []
    with limit_threads(1):
        benchmark.pedantic(
            workload,
            setup=lambda: reference_seconds.append(make_reference_loop()()),
            rounds=_ROUNDS,
            warmup_rounds=1,
        )
    if benchmark.disabled:
        pytest.skip("pytest-benchmark is disabled, so nothing was timed")
    workload_seconds = [benchmark.stats.stats.min]

    def compute_ratio() -> float:
        return float(f"{min(workload_seconds) / min(reference_seconds):.4g}")

    if accept:
        baselines.update_baseline(path, machine.get_cpu_info()[0], {name: compute_ratio()})
    baseline_ratio, max_factor = _load_baseline(name, tolerance, path)
    # Retry: a long round needs a longer idle period than a reference round. Slower code stays slow.
    while compute_ratio() > baseline_ratio * max_factor and len(workload_seconds) <= _MAX_RETRY_ROUNDS:
        with limit_threads(1):
            reference_seconds.append(make_reference_loop()())
            start_time = perf_counter()
            workload()
            workload_seconds.append(perf_counter() - start_time)
    benchmark.extra_info["plain_steps"] = compute_ratio()
    if compute_ratio() > baseline_ratio * max_factor:
        raise AssertionError(
            f"{name} takes as long as {compute_ratio():g} plain steps; it took {baseline_ratio:g}, "
            f"and may take {max_factor:.2f} times that. {baselines.format_accept_hint(path)}"
        )


def _load_baseline(name: str, tolerance: float, path: Path) -> tuple[float, float]:
    """Return the stored ratio of `name`, and the factor by which it may be exceeded."""
    __tracebackhide__ = True
    ratios_by_cpu = {
        group: values[name] for group, values in baselines.read_baseline(path).items() if name in values
    }
    if not ratios_by_cpu:
        raise AssertionError(f"{name} has no baseline. {baselines.format_accept_hint(path)}")
    if (cpu := machine.get_cpu_info()[0]) in ratios_by_cpu:
        return ratios_by_cpu[cpu], 1 + tolerance
    return max(ratios_by_cpu.values()), _OTHER_CPU_FACTOR * (1 + tolerance)
