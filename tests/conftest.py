import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"):
    os.environ.setdefault(variable, "1")
pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session", autouse=True)
def warm_servers(tmp_path_factory):
    """Fork the servers of Python API calls in this process from a preloaded process. See `warm`."""
    import warm

    with pytest.MonkeyPatch.context() as patch:
        if warm.can_run({}):
            patch.setattr(warm.local, "_start_server", warm.start_server)
            patch.setattr(warm.local.LocalExecutor, "call", warm.call_with_catalog_cache)
            patch.setenv("CHARBENCH_TEST_CATALOGS", str(tmp_path_factory.mktemp("catalogs")))
        yield


@pytest.fixture(scope="session")
def public_data_directory():
    """Return the directory of the public data files that docs/results.md lists."""
    directory = Path(os.environ.get("CHARBENCH_PUBLIC_DATA", "data"))
    if not (directory / "lecture-split").is_dir():
        pytest.skip("the public data files are absent; set CHARBENCH_PUBLIC_DATA to their directory")
    return directory


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Change to a temporary working directory that has only `items.txt`, with 300 names."""
    from support import NAMES

    monkeypatch.chdir(tmp_path)
    Path("items.txt").write_text("\n".join(NAMES[:300]) + "\n")
    return tmp_path
