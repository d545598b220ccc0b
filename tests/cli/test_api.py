import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import charbench
from charbench.api.running import parse_arguments
from charbench.experiment.settings.config import format_repeat_command
from support import NAMES, ROOT

SCRIPT = """
import charbench
from torch import nn

class Table(nn.Embedding):
    def __init__(self, vocab_size):
        super().__init__(vocab_size, vocab_size)
        nn.init.normal_(self.weight, std=SPREAD)

SPREAD = {spread}
row, = charbench.run(Table, data="items.txt", budget="2steps", seeds=1, tune=0).rows
print(row.status, row.kind, row.cached, len(charbench.load_model(Table).sample(3)))
"""


def test_a_class_in_a_script_needs_no_main_guard_and_is_run_again_only_when_it_changes(project):
    def run_script(spread):
        Path("script.py").write_text(SCRIPT.format(spread=spread))
        return subprocess.run(
            [sys.executable, "script.py"], capture_output=True, text=True, check=True
        ).stdout.split()

    assert run_script(1) == ["ok", "sequence", "False", "3"]
    assert run_script(1)[2] == "True"
    assert run_script(2)[2] == "False"


def test_results_display_convert_and_load_again(project):
    def table(vocab_size, width=4):
        return nn.Sequential(nn.Embedding(vocab_size, width), nn.Linear(width, vocab_size))

    model = charbench.Model(table, "sequence", name="<i>", width="width")
    results = charbench.run(
        model, "ngram", data=NAMES[:100], budget="2steps", seeds=2, match_params=500, quiet=True
    )
    assert results.ok
    assert "&lt;i&gt;" in results._repr_html_()
    assert "<i>" not in results._repr_html_()
    assert results.verdict[:20] in repr(results)
    assert results.to_dataframe()["val_loss"].tolist() == [row.val_loss for row in results.rows]
    assert charbench.load_results().rows == results.rows


def test_unknown_settings_and_module_instances_are_rejected(project):
    with pytest.raises(charbench.InputError, match="Did you mean 'seeds'"):
        charbench.run("mlp", seed=1)
    with pytest.raises(charbench.InputError, match="not an instance of Linear"):
        charbench.run(nn.Linear(1, 1))


def test_the_manuals_examples_run(project):
    for example in (ROOT / "docs" / "usage.md").read_text().split("```python\n")[1:]:
        exec(example.partition("```")[0].replace("1epochs", "2steps"), {})
    assert "bigram" in Path("results/report.html").read_text()


def test_the_example_of_questions_for_trained_models_runs(project, capsys):
    example = (ROOT / "docs" / "trained-models.md").read_text().split("```python\n")[1].partition("```")[0]
    exec(example.replace("seeds=1", "seeds=1, data='items.txt', samples=0"), {})
    assert "The val loss of order=4 is" in capsys.readouterr().out


@pytest.mark.parametrize(
    "sizes",
    [[500, 900], {900, 500}, range(500, 901, 400), np.array([500, 900]), iter([np.int32(500), "900"])],
)
def test_sizes_are_any_iterable_and_their_command_can_be_repeated(sizes):
    experiment, _ = parse_arguments(["mlp"], {"match_params": sizes})
    repeated, _ = parse_arguments(
        ["mlp"], {"match_params": format_repeat_command(experiment, {}).split()[-1]}
    )
    assert experiment.sizes == repeated.sizes == [500, 900]


def test_a_set_is_sorted_and_any_other_iterable_keeps_its_order():
    def lookup(vocab_size):
        return nn.Embedding(vocab_size, vocab_size)

    settings = {
        "data": set(NAMES[:50]),
        "budget": {"2s": None, "1s": None}.keys(),
        "columns": (name for name in ("lr", "flops")),
        "seeds": np.int64(2),
        "column": np.int64(1),
    }
    experiment, _ = parse_arguments([{"wavenet", lookup, "mlp", "bigram"}, iter(["ngram", "gru"])], settings)
    assert experiment.models == ("bigram", "lookup", "mlp", "wavenet", "ngram", "gru")
    assert experiment.data == tuple(sorted(set(NAMES[:50])))
    assert (experiment.budget, experiment.columns) == (("2s", "1s"), ("lr", "flops"))
    assert (experiment.seeds, experiment.column) == (2, "1")


@pytest.mark.parametrize(
    "settings", [{"match_params": ["22,400"]}, {"seeds": np.array([2, 3])}, {"budget": {"1s": 2}}]
)
def test_an_ambiguous_or_malformed_setting_raises_an_error_that_names_it(settings):
    with pytest.raises(charbench.InputError, match=next(iter(settings)).replace("_", "-")):
        parse_arguments(["mlp"], settings)
