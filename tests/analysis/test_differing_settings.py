"""Tests that every setting in which rows differ is reported. The rows are edited copies of stored ones."""

import csv
from dataclasses import fields, replace

import pytest

import charbench
from charbench.analysis.differing_settings import describe_differing_settings
from charbench.analysis.verdict_text.tables import describe_winner
from charbench.experiment.settings.definitions import RUN_SETTINGS
from charbench.report.tables import build_pairs_grid
from charbench.schema.recipe import RECIPE_SETTINGS, Recipe
from support import FIXTURES

TEXT = charbench.load_results("text", out=FIXTURES / "release-0.2.0" / "results")
_, NGRAM, BIGRAM, GRU = TEXT.rows


def make_row(label, base=GRU, options=None, **settings):
    run_settings = {name: settings.pop(name) for name in RUN_SETTINGS if name in settings}
    recipe = replace(base.recipe, **settings)
    options = base.options | (options or {})
    return replace(base, label=label, variant=label, recipe=recipe, options=options, **run_settings)


def collect_notes(*rows):
    return list(describe_differing_settings(rows))


@pytest.mark.parametrize("name", [*RUN_SETTINGS, *RECIPE_SETTINGS])
def test_any_setting_gets_a_note_and_can_be_a_column(name):
    rows = [make_row(label, **{"schedule": "wsd", name: value}) for label, value in (("a", 7), ("b", 9))]
    assert collect_notes(*rows) == [f"Rows differ in {name}, which is 7 for a; 9 for b."]
    chosen = charbench.load_results(replace(TEXT, rows=rows, comparisons=[]), columns=[name])
    assert [line.split()[-1] for line in chosen.render().split("\n\n")[0].splitlines()[-2:]] == ["7", "9"]
    for table in (chosen, replace(chosen, columns_chosen=False)):
        assert [row[name] for row in csv.DictReader(table.render("csv").splitlines())] == ["7", "9"]


def test_the_only_other_field_of_a_recipe_gets_a_note_too():
    assert {field.name for field in fields(Recipe)} - set(RECIPE_SETTINGS) == {"optimizer_options"}
    notes = collect_notes(make_row("a", optimizer_options={"beta2": 0.9}), make_row("b"))
    assert notes == ["Rows differ in optimizer.beta2, which is 0.9 for a; the default for b."]


def test_a_metric_keeps_its_column_if_a_setting_has_its_name():
    table = replace(TEXT, rows=[replace(GRU, metrics={"average": 0.75})], comparisons=[])
    assert table.to_dataframe()["average"].tolist() == [0.75]
    assert charbench.load_results(table, columns="average").render("csv").endswith(",0.75")


def test_a_value_in_the_label_is_not_repeated_in_a_note():
    labelled = [make_row(f"gru:clip={clip}", options={"clip": clip}, clip=clip) for clip in (1.0, 2.0)]
    assert collect_notes(*labelled) == []
    assert collect_notes(*labelled, make_row("gru")) == ["Rows differ in clip, which is 0.0 for gru."]
    renamed = replace(labelled[1], label="Clipped")
    assert collect_notes(labelled[0], renamed) == ["Rows differ in clip, which is 2.0 for Clipped."]


def test_an_inapplicable_setting_is_not_reported_as_a_difference():
    window = replace(BIGRAM, tokenizer="chars", recipe=replace(GRU.recipe, piece=None), precision="bfloat16")
    assert collect_notes(NGRAM, window, make_row("gru", precision="bfloat16")) == []


def test_many_rows_give_a_short_note():
    rows = [make_row(f"r{index}", clip=float(index == 0)) for index in range(200)]
    assert collect_notes(*rows) == ["Rows differ in clip, which is 1.0 for r0; 0.0 for the other 199."]
    (note,) = collect_notes(make_row("gru:clip=2.0", clip=2.0), *rows[1:])
    assert note == "Rows differ in clip, which is 0.0 wherever no other value is stated."
    (note,) = collect_notes(*(make_row(f"r{index}", clip=index) for index in range(200)))
    assert note.endswith("; 6 for r6; and 193 more values. --columns clip shows each row's.")


def join_rows(first, second):
    tables = [replace(TEXT, name=row.label, rows=[row], comparisons=[], notes=[]) for row in (first, second)]
    return charbench.load_results(*tables)


def test_a_join_shows_settings_and_changed_defaults_of_options():
    other = replace(make_row("b", options={"depth": 9, "new": True}, head_scale=0.1), runs=BIGRAM.runs)
    assert join_rows(make_row("a", options={"depth": 1}), other).notes[1:4] == [
        "Rows differ in head_scale, which is 1.0 for a; 0.1 for b.",
        "Rows differ in gru's depth, which is 1 for a; 9 for b.",
        "Rows differ in gru's new, which is absent for a; true for b.",
    ]


def test_a_join_names_no_winner_across_engines_in_any_format():
    compiled_runs = [replace(run, engine="compiled") for run in BIGRAM.runs]
    compiled = replace(make_row("fast", BIGRAM), budget="1s", engine="compiled", runs=compiled_runs)
    joined = join_rows(compiled, replace(make_row("slow"), budget="1s"))
    assert [(pair.verdict, pair.reason) for pair in joined.comparisons] == [("too_close", "engine")]
    assert describe_winner(joined).startswith("There is no winner")
    assert build_pairs_grid(joined).rows[0][-1] == "not judged: the engines differ"
    assert "compiled for fast; eager for slow. For a verdict, run them with --engine eager" in str(
        joined.notes
    )
    for format in ("table", "markdown", "latex"):
        assert "! marks a row that gets no verdict" in joined.render(format)
