from dataclasses import replace

import charbench
from charbench.analysis.summary import summarize
from charbench.schema.spec import Failure, Status
from support import NAMES


def test_a_row_has_no_mean_throughput_across_hardware_and_no_loss_if_a_seed_diverged(project, monkeypatch):
    studies = []
    monkeypatch.setattr(
        "charbench.api.studies.summarize", lambda study: studies.append(study) or summarize(study)
    )
    charbench.run("ngram", data=NAMES[:100], seeds=2, quiet=True)
    (finished,) = studies[0].rows
    first, second = finished.runs

    def summarize_with_run(run):
        return summarize(replace(studies[0], rows=[replace(finished, runs=[first, run])]))

    other_cpu_record = replace(second.record, environment=replace(second.record.environment, cpu="another"))
    mixed = summarize_with_run(replace(second, record=other_cpu_record))
    assert mixed.rows[0].train_tokens_per_s is mixed.rows[0].train_seconds is None
    assert mixed.rows[0].val_loss == first.record.val_loss
    assert "different hardware" in mixed.notes[0]
    (row,) = summarize_with_run(replace(second, record=None, failure=Failure(Status.DIVERGED, "NaN"))).rows
    assert (row.status, row.val_loss) == ("diverged", None)
