"""Computing the metric plugins' values for finished runs."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from charbench.data.corpus import Corpus
from charbench.executors.local import LocalExecutor
from charbench.executors.requests import MeasureMetrics
from charbench.experiment.study import MetricValues
from charbench.plugins.catalog import MetricEntry
from charbench.schema.findings import RunEvidence
from charbench.schema.record import RunRecord
from charbench.schema.spec import Failure
from charbench.storage.store import Store


def measure_metrics(
    entries: Sequence[MetricEntry],
    runs: Iterable[RunRecord],
    corpus: Corpus,
    store: Store,
    local: LocalExecutor,
    timeout: float,
) -> MetricValues:
    """Return each metric's values or failure. No record stores them, so no metric retrains."""
    records = {record.id: record for record in runs}
    copies_by_run = corpus.find_copies([record.samples for record in records.values()])
    copies = dict(zip(records, copies_by_run, strict=True)) if copies_by_run else {}
    evidence = []
    for run_id, record in records.items():
        spans = [sample.spans for sample in copies[run_id]] if copies else None
        losses = store.load_item_losses(run_id, "val").tolist()
        path = store.get_tensors_path(run_id).absolute()
        evidence.append(RunEvidence(record.samples, losses, record.val_loss or 0.0, spans, path))
    requests = [
        MeasureMetrics(group[0].source, [entry.name for entry in group], corpus, evidence)
        for group in (list(group) for _, group in groupby(entries, lambda entry: entry.source.name))
    ]
    metrics: dict[str, dict[str, float | None]] = {}
    problems = []
    for request, reply in zip(requests, local.call_each(requests, timeout), strict=True):
        for name in request.names:
            values = reply.message if isinstance(reply, Failure) else reply.value[name]
            metrics[name] = {} if isinstance(values, str) else dict(zip(records, values, strict=True))
            if isinstance(values, str):
                problems.append(f"the metric {name} failed: {values}")
    longest_copies = {
        run_id: max(sample.longest for sample in sample_copies)
        for run_id, sample_copies in copies.items()
        if sample_copies
    }
    return MetricValues(metrics, longest_copies, problems)
