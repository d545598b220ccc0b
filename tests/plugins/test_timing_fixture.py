"""The timing fixture's decisions, on synthetic times."""

from types import SimpleNamespace

import pytest

from charbench.testing import timing


@pytest.fixture
def check_ratio(tmp_path, monkeypatch):
    def check_ratio(seconds, reference_seconds, accept=False, retry_seconds=None):
        """Return the measured ratio. `retry_seconds` is the workload's time in each retry round."""
        clock = [0.0]

        def workload():
            clock[0] += retry_seconds or seconds

        monkeypatch.setattr(timing, "make_reference_loop", lambda: lambda: reference_seconds)
        monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])
        stats = SimpleNamespace(stats=SimpleNamespace(min=seconds))
        benchmark = SimpleNamespace(
            pedantic=lambda workload, setup, **_: setup(), disabled=False, stats=stats, extra_info={}
        )
        timing.assert_ratio(benchmark, "work", workload, 0.3, tmp_path / "perf.json", accept)
        return benchmark.extra_info["plain_steps"]

    return check_ratio


def test_increased_ratio_fails_regardless_of_machine_speed(check_ratio):
    with pytest.raises(AssertionError, match="no baseline"):
        check_ratio(10, 1)
    check_ratio(10, 1, accept=True)
    assert check_ratio(36, 3) == 12
    with pytest.raises(AssertionError, match="as long as 14 plain steps; it took 10"):
        check_ratio(7, 0.5)


def test_transient_slowdown_passes_on_retry(check_ratio):
    check_ratio(10, 1, accept=True)
    assert check_ratio(20, 1, retry_seconds=11) == 11
