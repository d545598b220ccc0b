"""Input that exceeds a limit is rejected within bounded memory."""

import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest

from charbench import InputError, limits
from charbench.data.reading.loading import read_inputs
from charbench.data.reading.options import ReadOptions
from data_files import make_parquet, make_workbook, make_zip, write_files
from support import get_usage_error

MEMORY_CAPPED_SCRIPT = """
import os, resource, sys
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"
resource.setrlimit(resource.RLIMIT_DATA, (700 << 20, 700 << 20))
from charbench.data.reading.options import ReadOptions
from charbench.data.reading.loading import read_data
read_data(sys.argv[1], ReadOptions(form="items"))
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")


def make_repeating_parquet(value, row_count):
    pyarrow = pytest.importorskip("pyarrow")
    column = pyarrow.DictionaryArray.from_arrays([0] * row_count, [value])
    return make_parquet({"store_schema": False, "dictionary_pagesize_limit": 2**30}, text=column)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gzip.compress(b"abc\n" * 2**22) * 256, "limit of 128 MB"),  # 4 GB, unpacked
        (lambda: b"a" * 100 * 2**20, "the limit is 4,096"),
        (lambda: bytes(range(256)) * 2**18, "not text"),
        (lambda: b"a\n" * 11_000_000, "10,000,000 lines"),
        (lambda: make_repeating_parquet("x" * 2**23, 5000), "limit of 128 MB"),  # 40 GB, decoded
        (
            lambda: make_zip(
                {"[Content_Types].xml": "", "xl/sharedStrings.xml": f"<t>{'x' * 2**15}</t>" * 6400}
            ),
            "limit of 128 MB",
        ),
    ],
)
def test_oversized_file_is_rejected_under_a_memory_cap(tmp_path, make, cause):
    path = tmp_path / "big"
    path.write_bytes(make())
    process = subprocess.run(
        [sys.executable, "-c", MEMORY_CAPPED_SCRIPT, path], capture_output=True, text=True, check=False
    )
    path.unlink()
    assert "InputError" in process.stderr.splitlines()[-1]
    assert cause in process.stderr


CELLS = ["a" * 100] * 1000  # 100,000 bytes, which Parquet stores once
MAKERS = {
    "txt.gz": lambda: gzip.compress("\n".join(CELLS).encode()),
    "json": lambda: json.dumps(CELLS),
    "parquet": lambda: make_parquet(text=CELLS),
    "xlsx": lambda: make_workbook(one=[["text"], *zip(CELLS)]),
    "zip": lambda: make_zip({"a.parquet": make_parquet(text=CELLS)}),
}


@pytest.mark.parametrize("suffix", MAKERS)
@pytest.mark.parametrize(("limit", "value"), [("MAX_DATA_BYTES", 250_000), ("MAX_ITEMS", 2500)])
def test_one_limit_covers_the_decoded_text_of_all_inputs(project, monkeypatch, suffix, limit, value):
    monkeypatch.setattr(limits, limit, value)
    write_files(dict.fromkeys([f"d/1.{suffix}", f"d/2.{suffix}", f"val.{suffix}"], MAKERS[suffix]()))
    assert read_inputs({"train": ["d"]}, ReadOptions(), {})["train"].values == CELLS * 2
    with pytest.raises(InputError, match=rf"val\.{suffix}.*more than the limit"):
        read_inputs({"train": ["d"], "val": [f"val.{suffix}"]}, ReadOptions(), {})


def test_oversized_model_is_rejected_under_a_memory_cap(project):
    import resource

    line = get_usage_error(
        "run", "bigram:context=8", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30,) * 2)
    )
    assert f"{27**9 + 8:,} parameters, and the limit is 100,000,000" in line
    assert not Path("results").exists()
