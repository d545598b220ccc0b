"""The published tables are stored results, and every later release must open them."""

import json

import pytest

import charbench
from charbench.experiment.settings.config import read_config
from support import ROOT, assert_preserved

REFERENCE = ROOT / "results" / "reference"


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("*.json")), ids=lambda path: path.stem)
def test_published_table_keeps_every_key_and_has_its_configs_models(path):
    results = charbench.load_results(path)
    assert results.ok
    stored = json.loads(path.read_text(encoding="utf-8"))
    stored.pop("checksum", None)  # loading has verified it, and added keys change it
    assert_preserved(json.loads(results.render("json")), stored)
    config = REFERENCE / f"{path.stem.partition('.')[0]}.toml"
    assert {row.variant for row in results.rows} == set(read_config(config)["models"])
