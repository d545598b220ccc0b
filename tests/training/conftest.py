import pytest

from charbench.training.engines import build_cache


@pytest.fixture(autouse=True)
def precompiled_headers(monkeypatch):
    """Always precompile headers, as these tests make enough builds to amortize that."""
    monkeypatch.setattr(build_cache, "_MIN_BUILDS_FOR_PCH", 0)
