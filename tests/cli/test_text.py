"""Tests of running text and tokenizers, from the command and the API to the report."""

import json
import math
import random
from pathlib import Path

import pytest

import charbench
from support import ROOT, get_usage_error, make_dialogue, run_bench, run_to_table

BYTE_PAIRS, CHEMISTRY = (ROOT / "examples" / name for name in ("byte_pairs.py", "chemistry.py"))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    pytest.importorskip("tokenizers")
    directory = tmp_path_factory.mktemp("text")
    (directory / "play.txt").write_text(
        make_dialogue().replace("long day", "<b>long</b> day"), encoding="utf-8"
    )
    models = ("ngram:order=9:tokenizer=chars,bytes", "bigram", "lstm:width=8:tokenizer=bpe")
    settings = {"budget": "4Ktokens", "block": 32, "seeds": 2, "samples": 3, "tune": 0, "quiet": True}
    return charbench.run(*models, data=directory / "play.txt", plugin=BYTE_PAIRS, out=directory, **settings)


def find_row(results, text):
    return next(row for row in results.rows if text in row.label)


def test_a_text_table_reports_its_form_bits_per_char_and_copies(results):
    document, ngram_row = json.loads(results.render("json")), find_row(results, "chars")
    assert (document["data"]["form"], document["data"]["stride"]) == ("text", 16)
    assert all(
        row["bits_per_char"] == pytest.approx(row["val_loss"] / math.log(2)) for row in document["rows"]
    )
    assert all(row["overlap_exact"] is None for row in document["rows"])
    assert ngram_row.overlap > 0.1
    assert ngram_row.longest_copy > 50
    assert (find_row(results, "bigram").overlap, find_row(results, "bigram").longest_copy) == (0, 0)
    assert results.data.val_in_train > 0.1
    assert all(
        phrase in " ".join(results.render().split()) for phrase in ("read as running text", "val bits")
    )


def test_rows_with_different_tokenizers_get_one_budget_and_are_paired(results):
    bpe_row = find_row(results, "bpe")
    assert bpe_row.tokens_seen == pytest.approx(4000, abs=3)
    assert find_row(results, "bigram").tokens_seen == 4000
    assert [row.label for row in results.rows if row.upper_bound] == [bpe_row.label]
    assert f"≤{bpe_row.val_loss:.3f}" in results.render()
    assert len(results.comparisons) == 6
    for pair in results.comparisons:
        assert pair.difference == pytest.approx(results.rows[pair.a].val_loss - results.rows[pair.b].val_loss)


@pytest.mark.parametrize("name", ["chars", "bytes", "bpe"])
def test_a_loaded_model_scores_val_as_its_run_did_and_continues_a_long_prefix(results, name):
    run = find_row(results, name).runs[0]
    model = charbench.load_model(run.id, results.store.directory, BYTE_PAIRS)
    corpus = results.store.load_corpus(results.data.digest)
    val = "".join(corpus.decode_units(corpus.val))
    (score,) = model.score(val)
    assert (score.loss, len(score.token_losses)) == (pytest.approx(run.val_loss), len(val))
    (passage,) = model.sample(prefix=val[:100], max_length=250)
    assert (passage[:100], len(passage)) == (val[:100], 250)


def test_the_commands_continue_and_score_a_text(results, project):
    out = ("--out", results.store.directory)
    passage = run_bench("sample", "ngram", "--prefix", "ONE:\n", "--max-length", "80", *out).stdout
    assert (passage[:5], len(passage)) == ("ONE:\n", 81)
    Path("new.txt").write_text(passage, encoding="utf-8")
    scored = json.loads(run_bench("score", "ngram", "--file", "new.txt", "--format", "json", *out).stdout)
    assert (scored["tokens"], len(scored["items"])) == (81, 1)


def test_the_report_marks_copies_and_draws_loss_against_context(results):
    page = charbench.write_report(results)[0].read_text(encoding="utf-8")
    marked = [part.partition("</mark>")[0] for part in page.split("<mark>")]
    assert any("&lt;b&gt;long&lt;/b&gt; day ends" in part for part in marked)
    assert "<b>long" not in page
    assert all(f'id="{chart}"' in page for chart in ("loss-context", "loss-overlap", "next-counts"))


def test_the_search_runs_on_a_text_from_python_and_its_config_keeps_the_form(project):
    settings = {"form": "text", "budget": "3steps", "seeds": 1, "samples": 0, "block": 16, "quiet": True}
    results = charbench.run("gru:width=4", train=[make_dialogue(3000)], val=["ONE"], **settings)
    assert results.ok
    assert len(results.rows[0].trials) >= 3
    assert 'as = "text"' in results.path.with_name("config.toml").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"data": "items.txt", "block": 8}, "--block is for running text"),
        ({"data": "items.txt", "piece": 8}, "--piece is for running text"),
        ({"data": [make_dialogue()], "block": 8, "stride": 9}, "at most the block"),
        ({"data": [make_dialogue()], "block": 8, "piece": 9}, "longer than the block"),
        ({"data": [make_dialogue()], "split": "lecture"}, "is for lists"),
        ({"data": make_dialogue()}, "put it in a list"),
    ],
)
def test_a_setting_that_does_not_apply_to_the_data_form_is_rejected(project, settings, cause):
    with pytest.raises(charbench.InputError, match=cause):
        charbench.run("lstm", **settings)


def test_an_unknown_tokenizer_is_rejected_before_anything_is_stored(project):
    assert "Did you mean 'bytes'?" in get_usage_error("run", "mlp:tokenizer=byte", "--data", "items.txt")
    assert not Path("results").exists()


def test_atoms_are_tokens_and_rdkit_validates_the_samples(project):
    pytest.importorskip("rdkit")
    suffixes = ["Cl", "Br", "c1cc[nH]c1", "O"]
    rng = random.Random(0)
    smiles = {"".join(rng.choices("CCN", k=rng.randint(1, 6))) + rng.choice(suffixes) for _ in range(300)}
    Path("smiles.txt").write_text("\n".join(sorted(smiles)))
    arguments = ("--data", "smiles.txt", "--plugin", CHEMISTRY, "--seeds", "1", "--samples", "300")
    best, worst = run_to_table("ngram:order=1,6", "--tokenizer", "atoms", *arguments)["rows"]
    assert best["metrics"]["validity"] > 0.8 > worst["metrics"]["validity"]
    assert 0 < best["metrics"]["novelty"] < 1 - best["overlap"] + 0.2
    assert (best["upper_bound"], best["overlap_exact"]) == (True, None)  # "Cl" is also "C" and "l"
    model = charbench.load_model("ngram", plugin=CHEMISTRY)
    assert model.network.vocab_size == 1 + len([*"CNOc1lBr[nH]", "Cl", "Br", "[nH]"])
    assert all(0 < len(item) <= 4 for item in model.sample(30, max_length=4, prefix="C"))


def test_the_chemical_metrics_compare_molecules_and_not_strings(monkeypatch):
    pytest.importorskip("rdkit")
    monkeypatch.syspath_prepend(CHEMISTRY.parent)
    import chemistry

    evidence = charbench.Evidence(["OCC", "CCO", "CN", "C(", ""], frozenset(["C(O)C"]), [], [], 0.0)
    values = [metric(evidence) for metric in (chemistry.validity, chemistry.uniqueness, chemistry.novelty)]
    assert values == [3 / 5, 2 / 3, 1 / 2]
