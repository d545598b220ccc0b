import pytest

from charbench.plugins.registry import load_plugin
from charbench.worker import loading


@pytest.fixture
def preserve_process_state(monkeypatch):
    """Keep a run from changing the test process's global state."""
    monkeypatch.setattr("charbench.worker.host.configure_torch", lambda device, threads: None)
    monkeypatch.setattr(loading, "load_plugin", lambda source, watch: load_plugin(source))
