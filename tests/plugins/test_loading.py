import sys
from pathlib import Path

import pytest

from charbench import InputError
from charbench.plugins.options import read_options
from charbench.plugins.registry import load_plugin
from charbench.plugins.sources import find_sources
from charbench.testing import assert_conforms
from support import (
    FIXTURES,
    QUICK_FLAGS,
    get_usage_error,
    install_plugin,
    run_bench,
    run_to_rows,
    run_to_table,
)

TINY = (FIXTURES / "tiny.py").read_text()


def test_a_broken_installed_plugin_is_named_and_breaks_nothing_else(project):
    install_plugin(project, "crashing", "import os; os.abort()")
    env = install_plugin(project, "broken", "import no_such_library")
    completed = run_bench("list", env=env)
    assert "wavenet" in completed.stdout
    assert all(word in completed.stderr for word in ("broken", "no_such_library", "crashing", "SIGABRT"))
    run_bench("run", "ngram", *QUICK_FLAGS, env=env)
    table = run_to_table("--all", *QUICK_FLAGS, "--seeds", "1", env=env, status=1)
    assert {row["status"] for row in table["rows"]} == {"ok"}
    assert len(table["problems"]) == 2


def test_duplicate_name_error_names_both_plugins(project):
    Path("mine.py").write_text(TINY.replace('"tiny"', '"mlp"'))
    line = get_usage_error("run", "mlp", "--plugin", "mine.py")
    assert "charbench-mlp" in line
    assert "mine.py" in line


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("register_models", "register_model", "Did you mean 'register_models'?"),
        ("@hookimpl", "", "lacks the decorator"),
        ('"window"', '"windows"', "Did you mean 'window'?"),
        ("vocab_size", "size", "named vocab_size"),
        ('"tiny"', '"a:b"', "no colon"),
    ],
)
def test_invalid_registration_is_reported_with_its_cause(project, monkeypatch, old, new, cause):
    monkeypatch.syspath_prepend(project)  # so that sys.path is restored afterwards
    Path("mine.py").write_text(TINY.replace(old, new))
    with pytest.raises(InputError) as error:
        load_plugin(find_sources(["mine.py"])[-1])
    assert cause in str(error.value)


def test_options_take_their_types_from_the_signature():
    def factory(
        vocab_size, max_length, size: int, rate: float = 1, gate=True, name: str | None = None, layer=print
    ):
        pass

    options = read_options(factory)
    assert list(options) == ["size", "rate", "gate", "name"]
    texts = zip(options.items(), ("3", "0.5", "off", "none"), strict=True)
    assert [option.parse(name, text) for (name, option), text in texts] == [3, 0.5, False, None]


def test_check_fails_a_faulty_model_from_the_command_and_from_pytest(project):
    Path("mine.py").write_text(TINY.replace("flatten(1))", "flatten(1)).softmax(1)"))
    lines = run_bench("check", "tiny", "mlp", "--plugin", "mine.py", status=1).stdout.splitlines()
    assert lines[0].startswith("FAILED  tiny: it returns probabilities")
    assert lines[-1].split() == ["ok", "mlp"]
    with pytest.raises(AssertionError, match="returns probabilities"):
        assert_conforms("tiny", plugin="mine.py")


def test_a_plugin_may_import_lazily_and_annotate_with_names_that_only_a_type_checker_has(project):
    Path("sizes.py").write_text("WIDTH = 3\n")
    Path("modern.py").write_text("""
from typing import TYPE_CHECKING
from torch import nn
from charbench import hookimpl
lazy from sizes import WIDTH

if TYPE_CHECKING:
    from nowhere import Activation

def net(vocab_size: int, rate: float | None = None, activation: Activation | None = None) -> Activation:
    module = nn.Sequential(nn.Embedding(vocab_size, WIDTH), nn.Flatten(), nn.Linear(WIDTH, vocab_size))
    module.context = 1
    return module

@hookimpl
def register_models(register):
    register("modern", net, kind="window")
""")

    def run_to_row():
        (row,) = run_to_rows("modern:rate=1", "--plugin", "modern.py", *QUICK_FLAGS, "--seeds", "1").values()
        return row

    first_row = run_to_row()
    assert repr(first_row["options"]["rate"]) == "1.0"
    Path("sizes.py").write_text("WIDTH = 4\n")
    assert run_to_row()["params"] > first_row["params"]


@pytest.mark.parametrize("regular_packages", [[], ["zoo"], ["zoo/nets"], ["zoo", "zoo/nets/small"]])
@pytest.mark.parametrize(
    "statement",
    [
        "from zoo.nets.small.tiny import WIDTH",
        "from zoo.nets.small import tiny; WIDTH = tiny.WIDTH",
        "import zoo.nets.small.tiny; WIDTH = zoo.nets.small.tiny.WIDTH",
    ],
)
def test_a_factory_imports_from_namespace_packages_whose_files_are_in_the_fingerprint(
    project, monkeypatch, regular_packages, statement
):
    def load_with_width(width):
        Path("zoo/sizes.py").write_text(f"WIDTH = {width}")
        registry = load_plugin(find_sources(["mine.py"])[-1])
        with registry.tracker.install_finder():
            assert registry.models["net"].factory(vocab_size=3) == width
        return registry.fingerprint

    monkeypatch.syspath_prepend(project)
    Path("zoo/nets/small").mkdir(parents=True)
    for package in regular_packages:
        Path(package, "__init__.py").touch()
    Path("zoo/nets/small/tiny.py").write_text("from ...sizes import WIDTH")
    Path("mine.py").write_text(f"""
from charbench import hookimpl

def net(vocab_size):
    {statement}
    return WIDTH

@hookimpl
def register_models(register):
    register("net", net, kind="window")
""")
    try:
        assert load_with_width(4) == load_with_width(4) != load_with_width(5)
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "zoo"]:
            del sys.modules[name]
