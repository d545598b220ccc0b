"""The pytest plugin. pytest loads it in every project, so it imports little until a fixture is used."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

# Not `lazy` imports: pytest inspects every name in this module, which would resolve them.
if TYPE_CHECKING:
    from charbench.api.running import AnyModel


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("charbench")
    group.addoption(
        "--charbench-accept", action="store_true", help="store the measurements as the new baseline"
    )
    group.addoption(
        "--charbench-tolerance",
        type=float,
        default=0.3,
        help="the fraction by which a timing's ratio to the plain loop may worsen (default: 0.3)",
    )


def _locate_baseline(request: pytest.FixtureRequest, name: str) -> tuple[Path, bool]:
    """Return the baseline's path, and whether the new measurements are to replace its values."""
    return request.path.parent / "baselines" / f"{name}.json", request.config.getoption("--charbench-accept")


@pytest.fixture
def charbench_gates(request: pytest.FixtureRequest) -> Callable[..., None]:
    """charbench_gates(*models, plugin=...) checks parameters, FLOPs and operator calls against a baseline."""
    from charbench.testing.gates import assert_gates

    def check_gates(*models: AnyModel, **settings: Any) -> None:
        __tracebackhide__ = True
        if reason_to_skip := assert_gates(models, settings, *_locate_baseline(request, "gates")):
            pytest.skip(reason_to_skip)

    return check_gates


@pytest.fixture
def charbench_perf(request: pytest.FixtureRequest) -> Callable[..., None]:
    """charbench_perf(model, operation, size) checks a time, relative to the plain loop, against a baseline.

    `operation` is one of OPERATIONS; or pass a name and any function to time. Needs pytest-benchmark.
    """
    from charbench.testing.timing import assert_ratio
    from charbench.testing.workloads import build_workload

    def check_timing(
        model: str,
        operation: str | Callable[[], object] = "step",
        size: str = "small",
        **workload_options: Any,
    ) -> None:
        __tracebackhide__ = True
        if isinstance(operation, str):
            name = f"{model} {operation} {size}"
            workload = build_workload(model, operation, size, **workload_options)
        else:
            name, workload = model, operation
        tolerance = request.config.getoption("--charbench-tolerance")
        assert_ratio(
            request.getfixturevalue("benchmark"),
            name,
            workload,
            tolerance,
            *_locate_baseline(request, "perf"),
        )

    return check_timing
