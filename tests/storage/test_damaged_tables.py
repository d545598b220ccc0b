"""A damaged table is never shown as valid, and hides no other table."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import charbench
from charbench.storage.files import CorruptFileError, CorruptFileWarning
from charbench.storage.store import Store
from charbench.storage.tables import read_history
from support import FIXTURES, get_usage_error, run_bench

RESULTS = FIXTURES / "release-0.2.0" / "results"
TEXT_TABLE, ITEMS_TABLE = (Path("results/tables", f"20270108-1705{n}-00", "table.json") for n in (42, 48))
JSON = charbench.load_results("items", out=RESULTS).render("json")


@pytest.fixture(autouse=True)
def copy_release(project):
    shutil.copytree(RESULTS, "results")


def load_json(text):
    Path("saved.json").write_text(text, encoding="utf-8")
    return charbench.load_results("saved.json")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:500])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from([match.start(1) for match in re.finditer(r"[ .](\d)", JSON)]), st.integers(1, 9))
def test_a_changed_digit_is_detected(index, increment):
    with pytest.raises(CorruptFileError):
        load_json(JSON[:index] + str((int(JSON[index]) + increment) % 10) + JSON[index + 1 :])


def test_reformatted_and_joined_json_opens():
    # As JavaScript would, this writes 1.0 as 1.
    document = json.loads(JSON, parse_float=lambda text: int(n) if (n := float(text)).is_integer() else n)
    assert load_json(json.dumps(document, sort_keys=True, separators=(",", ":"))).rows == load_json(JSON).rows
    joined = charbench.load_results("items", "items", label={"mlp": "MLP"})
    assert load_json(joined.render("json")).verdict == joined.verdict


def test_a_changed_history_is_detected():
    store = Store("results")
    path = store.save_history(store.list_histories()[0].read_text(encoding="utf-8"))
    assert len(read_history(path).commits) == 2
    path.write_text(path.read_text(encoding="utf-8").replace("325", "326"), encoding="utf-8")
    with pytest.raises(CorruptFileError, match="checksum"):
        read_history(path)


@pytest.mark.parametrize(
    ("old", "new", "count", "expected_message"),
    [
        ('"val_loss": 1.83', '"val_loss": 1.73', 1, "val_loss of mlp.* not the mean"),
        ('"val_loss": 1.86', '"val_loss": 1.76', 1, "val_loss of mlp.* not the mean"),
        ('"val_loss": 0.04', '"val_loss": 0.03', 1, "spread of the val_loss"),
        ('"difference": -0.02', '"difference": -0.12', 1, "comparison of mlp"),
        ('"params": 503', '"params": 603', -1, "params of mlp.* stored run"),
        ('"lr": 0.08', '"lr": 0.09', -1, "recipe of mlp.* stored run"),
    ],
)
def test_a_table_without_a_checksum_is_checked_against_its_runs(old, new, count, expected_message):
    ITEMS_TABLE.write_text(ITEMS_TABLE.read_text(encoding="utf-8").replace(old, new, count), encoding="utf-8")
    with pytest.raises(CorruptFileError, match=expected_message):
        charbench.load_results("items")


def test_a_table_without_a_checksum_opens_if_its_runs_are_gone_or_were_trained_again():
    expected, store = charbench.load_results("items").rows, Store("results")
    record = store.load_run(expected[0].runs[0].id)
    tensors = store.read_tensors(record.id)
    shutil.rmtree("results/runs")
    assert charbench.load_results("items").rows == expected
    store.save_run(replace(record, clocks={}, train_tokens_per_s=1.0), tensors)
    assert charbench.load_results("items").rows == expected


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda: charbench.load_results("text").name, "text"),
        (lambda: [table.name for table in charbench.list_tables()], ["text"]),
        (lambda: len(charbench.load_runs()), 12),
        (lambda: charbench.load_model("ngram:tokenizer=chars").record.spec.options["order"], 3),
        (lambda: charbench.compare("text", "text").ok, True),
    ],
)
def test_a_truncated_table_is_skipped_with_a_warning(read, expected):
    truncate_file(ITEMS_TABLE)
    with pytest.warns(CorruptFileWarning, match=ITEMS_TABLE.parent.name):
        assert read() == expected


def test_a_truncated_record_hides_no_other_run():
    truncate_file(next(Path("results/runs").glob("*.json")))
    with pytest.warns(CorruptFileWarning):
        assert len(charbench.load_runs()) == 11


def test_name_of_a_damaged_table_does_not_resolve_to_an_older_table():
    newest = Path("results/tables/20280101-000000-00")
    shutil.copytree(TEXT_TABLE.parent, newest)
    truncate_file(newest / "table.json")
    for name in ("text", "results"):
        with pytest.raises(CorruptFileError, match=newest.name):
            charbench.load_results(name)
    assert charbench.load_results(TEXT_TABLE.parent.name).name == "text"


def test_commands_warn_of_the_files_that_they_skip():
    for path in (ITEMS_TABLE, TEXT_TABLE):
        truncate_file(path)
    completed = run_bench("report")
    assert [line[:8] for line in completed.stderr.splitlines()] == ["Warning:"] * 2
    assert "Reduce the width" in Path(completed.stdout.strip()).read_text(encoding="utf-8")
    assert "`bench tables` lists the others" in get_usage_error("compare", "results", "results")
