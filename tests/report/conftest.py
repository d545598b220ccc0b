import pytest

import charbench
from support import FIXTURES, HOSTILE_ITEMS, HOSTILE_NAME


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """Return a table with twenty finished rows, one of which has a very high loss, and one failed row."""
    directory = tmp_path_factory.mktemp("report")
    (directory / "named.py").write_text(
        (FIXTURES / "tiny.py").read_text().replace('"tiny"', repr(HOSTILE_NAME))
    )
    rates = ",".join(str(round(0.002 * 1.3**power, 4)) for power in range(16))
    return charbench.run(
        *("ngram", "bigram", HOSTILE_NAME, "raises", f"bigram:clip=9:lr={rates}", "mlp:optimizer=sgd:lr=300"),
        **{"train": HOSTILE_ITEMS * 50, "val": HOSTILE_ITEMS, "budget": "24steps", "seeds": 2, "samples": 50},
        plugin=[directory / "named.py", FIXTURES / "unruly.py"],
        out=directory,
        quiet=True,
    )
