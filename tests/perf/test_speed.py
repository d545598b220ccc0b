"""The benchmarks of `tox -e perf`. Each time is checked as a ratio to the plain loop."""

import pytest

from charbench.api.inspection import list_plugins
from charbench.data.reading.loading import read_data
from charbench.data.reading.options import ReadOptions
from charbench.data.split import split_items
from charbench.testing import OPERATIONS, SIZES
from charbench.testing.workloads import load_items


@pytest.mark.parametrize("size", SIZES)
def test_loading_time_is_within_the_baseline(charbench_perf, tmp_path, size):
    path = tmp_path / "items.txt"
    path.write_text("\n".join(load_items(size)))
    charbench_perf(
        f"load {size}", lambda: split_items(read_data(str(path), ReadOptions()).values, "distinct")
    )


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("model", sorted(list_plugins().models.list_names()))
def test_model_time_is_within_the_baseline(charbench_perf, model, operation, size):
    charbench_perf(model, operation, size)
