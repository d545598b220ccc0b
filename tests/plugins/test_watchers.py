from pathlib import Path

import pytest

from support import FIXTURES, QUICK_FLAGS, ROOT, run_bench, run_to_rows, run_to_table

WATCHERS = ("--plugin", FIXTURES / "watchers.py")
ONE_SEED_FLAGS = (*QUICK_FLAGS, "--seeds", "1")


def test_watcher_receives_training_and_final_events_and_changes_no_run(project):
    models = ("mlp", "ngram", "raises", "--plugin", FIXTURES / "unruly.py", *ONE_SEED_FLAGS)
    completed = run_bench("run", *models, *WATCHERS, status=1)
    events = [line.split()[1:] for line in completed.stderr.splitlines() if line.startswith("printer: ")]
    unwatched_row = run_to_rows("mlp", *ONE_SEED_FLAGS, "--out", "alone")["mlp"]
    *training_events, final_event = [event for event in events if event[0] == "mlp"]
    assert {event[1] for event in training_events} == {"training"}
    tokens = [int(event[2]) for event in training_events]
    assert len(tokens) >= 8
    assert tokens == sorted(set(tokens))
    assert final_event[1:4] == ["ok", str(unwatched_row["tokens_seen"]), str(unwatched_row["val_loss"])]
    assert ["ngram", "ok"] in [event[:2] for event in events]
    assert ["raises", "failed", "0", "None", "RuntimeError:"] in [event[:5] for event in events]


def test_failing_watcher_is_reported_and_fails_no_run(project):
    Path("bad.py").write_text((FIXTURES / "watchers.py").read_text().replace("event.error", "event.eror"))
    table = run_to_table("bigram", *ONE_SEED_FLAGS, "--plugin", "bad.py", status=1)
    assert table["rows"][0]["status"] == "ok"
    (problem,) = table["problems"]
    assert problem.startswith("the watcher printer failed: AttributeError")
    assert "bad.py, line 12" in problem


def test_the_example_logs_to_tensorboard(project):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    row = run_to_rows("mlp:hidden=9", *ONE_SEED_FLAGS, "--plugin", ROOT / "examples" / "tensorboard_log.py")[
        "mlp:hidden=9"
    ]
    (directory,) = Path("tensorboard", "mlp_hidden=9").iterdir()
    accumulator = reader.EventAccumulator(str(directory)).Reload()
    assert len(accumulator.Scalars("loss/train")) > len(accumulator.Scalars("loss/val")) >= 7
    (final,) = accumulator.Scalars("final/val_loss")
    assert (final.step, final.value) == (row["tokens_seen"], pytest.approx(row["val_loss"]))
