"""Overfitting, fine-tuning and a plugin's schedule, through whole experiments."""

from pathlib import Path

import pytest

import charbench
from charbench import InputError
from charbench.storage.store import Store
from support import FIXTURES, NAMES

pytestmark = pytest.mark.usefixtures("project")
SETTINGS = {"seeds": 1, "samples": 0, "quiet": True, "engine": "eager", "tune": 0}


def test_an_overfitted_row_is_marked_and_keep_best_is_judged_on_test():
    results = charbench.run(
        "mlp:keep=final,best", data=NAMES[:100], budget="300steps", weight_decay=0, **SETTINGS
    )
    best, final = results.rows
    assert (best.recipe.keep, best.overfitted, final.overfitted) == ("best", False, True)
    assert best.kept_tokens < best.tokens_seen / 2
    assert best.val_loss < final.val_loss - 0.3
    curve = Store("results").load_run(best.runs[0].id).curve
    assert curve.kept_val_loss == pytest.approx(best.val_loss, abs=1e-4)
    assert curve.val[-1][2] == pytest.approx(final.val_loss, abs=1e-4)
    assert {pair.split for pair in results.comparisons} == {"test"}
    assert "mlp:keep=final overfitted, so the fault may be the budget's" in results.verdict
    assert "mlp:keep=final ^" in results.render("table")


def test_init_starts_from_a_run_whose_alphabet_includes_that_of_the_data():
    settings = SETTINGS | {"plugin": FIXTURES / "tiny.py"}
    run_id = charbench.run("tiny", data=NAMES[:300], budget="50steps", **settings).rows[0].runs[0].id
    train, val = ([name for name in names if "a" not in name] for names in (NAMES[300:500], NAMES[500:600]))
    expected = charbench.load_model(run_id, plugin=settings["plugin"]).scores(val).token_losses.mean()

    results = charbench.run("tiny", init=run_id, train=train, val=val, budget="2steps", lr=1e-9, **settings)
    assert results.rows[0].val_loss == pytest.approx(expected, abs=1e-5)
    assert f"from the weights of run {run_id}" in " ".join(results.render("table").split())
    for model, data, init, cause in (
        ("tiny", [*NAMES[:50], "zoë"], run_id, "not in that run's alphabet: 'ë'"),
        ("mlp", NAMES[:50], run_id, f"write tiny:init={run_id}"),
        ("tiny", NAMES[:50], "tiny", "not the id of a run"),
    ):
        with pytest.raises(InputError, match=cause):
            charbench.run(model, data=data, init=init, **settings)


def test_a_schedule_from_a_plugin_sets_the_rates_of_the_curve_and_of_the_events():
    Path("root.py").write_text(
        "from charbench import hookimpl\n"
        "def log(events):\n"
        "    open('rates.txt', 'w').write(str([event.lr for event in events if event.gradient_norm][-1]))\n"
        "@hookimpl\n"
        "def register_watchers(register): register('log', log)\n"
        "@hookimpl\n"
        "def register_schedules(register): register('root', lambda progress: 1 - progress**0.5)\n"
    )
    settings = SETTINGS | {"data": "items.txt", "plugin": "root.py", "budget": "10steps", "lr": 0.1}
    (row,) = charbench.run("bigram", schedule="root", **settings).rows
    rates = [rate for _, _, rate in Store("results").load_run(row.runs[0].id).curve.lr]
    assert rates == pytest.approx([0.1 * (1 - ((step + 0.5) / 10) ** 0.5) for step in range(10)])
    assert float(Path("rates.txt").read_text()) == rates[-1]
    with pytest.raises(InputError, match="Did you mean 'root'"):
        charbench.run("bigram", schedule="rot", **settings)
