"""Deterministic gates: counted costs must equal their committed values for each torch version."""

import json
import os
import platform
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from charbench.api.inspection import count_costs
from charbench.api.running import AnyModel
from charbench.storage.files import write_atomic
from charbench.testing import baselines

Costs = Mapping[str, float | None]

# The torch version and the architecture decide which kernels are fused.
_TOOLCHAIN_DEPENDENT_COSTS = ("operator_calls",)


def assert_gates(
    models: Iterable[AnyModel], settings: dict[str, Any], path: Path, accept: bool
) -> str | None:
    """Raise `AssertionError` on any change from the baseline, so that improvements are committed too.

    Return a message if the operator calls could not be checked, else None.

    In CI, it also raises if no platform has operator calls for this torch version. A missing platform
    does not fail, as those who accept the gates may have no machine like CI's.
    """
    __tracebackhide__ = True
    costs_by_model = count_costs(*models, **settings)
    version_prefix = f"torch {get_torch_release()} on "
    toolchain = version_prefix + platform.machine()
    if accept:
        _accept_costs(path, toolchain, costs_by_model)
    committed = baselines.read_baseline(path)

    changes: list[str] = []
    substitutes = set()  # the other toolchains whose baselines were used
    for label, costs in costs_by_model.items():
        candidates = [name for name in committed if label in committed[name]]
        nearest = max(
            candidates,
            key=lambda name: (name == toolchain, name.startswith(version_prefix), name),
            default=None,
        )
        if nearest is None:
            changes.append(f"{label} has no baseline.")
        elif nearest == toolchain:
            changes += _describe_changes(label, committed[nearest][label], costs)
        else:
            changes += _describe_changes(label, committed[nearest][label], _select_portable(costs))
            substitutes.add(nearest)
    if changes:
        raise AssertionError("\n".join([*changes, baselines.format_accept_hint(path)]))
    if not substitutes:
        return None
    message = (
        f"{path} has operator calls for {', '.join(sorted(substitutes))}, not for {toolchain}; add them with "
        "--charbench-accept. Parameters and FLOPs are unchanged."
    )
    is_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    if is_ci and not all(name.startswith(version_prefix) for name in substitutes):
        raise AssertionError(message)
    return message


def _accept_costs(path: Path, toolchain: str, costs_by_model: Mapping[str, Costs]) -> None:
    """Store the costs, and drop the other toolchains' baselines of each model that has changed."""
    committed = baselines.read_baseline(path)
    previous = committed.pop(toolchain, {})
    for label, costs in costs_by_model.items():
        has_changed = previous.get(label, costs) != costs
        for baseline in committed.values():
            if label in baseline and (
                has_changed or _select_portable(baseline[label]) != _select_portable(costs)
            ):
                del baseline[label]
    committed[toolchain] = previous | dict(costs_by_model)
    nonempty_baselines = {name: baseline for name, baseline in committed.items() if baseline}
    write_atomic(path, (json.dumps(nonempty_baselines, indent=2, sort_keys=True) + "\n").encode())


def _select_portable(costs: Costs) -> Costs:
    return {name: value for name, value in costs.items() if name not in _TOOLCHAIN_DEPENDENT_COSTS}


def get_torch_release() -> str:
    return version("torch").partition("+")[0]


def _describe_changes(label: str, baseline_costs: Costs, costs: Costs) -> Iterator[str]:
    comparable = list(costs)
    if baseline_costs.get("flops_definition") != costs["flops_definition"]:
        yield f"{label}: its baseline is from a charbench that counted FLOPs differently."
        comparable = [name for name in costs if not name.startswith("flops")]
    for name in comparable:
        if costs[name] != baseline_costs[name]:
            yield f"{label}: {name} went from {baseline_costs[name]} to {costs[name]}."
