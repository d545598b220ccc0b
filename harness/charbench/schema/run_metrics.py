"""The built-in metrics of a run."""

from dataclasses import dataclass, field, fields
from enum import Enum, auto
from typing import Any

FLOPS_DEFINITION = 2
"""A lookup costs a one-hot product in definition 1 and its output size in 2. They are not comparable."""


class NumberFormat(Enum):
    COUNT = auto()  # 22,397
    SI = auto()  # 364K
    LOSS = auto()  # 2.022
    PERCENT = auto()  # 19.5%
    SECONDS = auto()  # 7.17s
    BYTES = auto()  # 320 MB


@dataclass(frozen=True)
class MetricSpec:
    header: str  # of its column; a terminal keeps the line break
    number_format: NumberFormat
    is_default: bool = False  # a table shows it unless --columns says otherwise
    is_integer: bool = False  # its mean over seeds is rounded
    is_timing: bool = False  # it is not averaged over different hardware


def _define_metric(header: str, number_format: NumberFormat, **traits: bool) -> Any:
    return field(default=None, metadata={"metric": MetricSpec(header, number_format, **traits)})


@dataclass(frozen=True, kw_only=True)
class RunMetrics:
    """The metrics of one run, or their means over a row's seeds. None means not applicable.

    Each field is stored in each record, averaged for each row, and offered as a column and a JSON key.
    """

    params: int | None = _define_metric("params", NumberFormat.COUNT, is_default=True, is_integer=True)
    tokens_seen: int | None = _define_metric("tokens\nseen", NumberFormat.SI, is_integer=True)
    train_loss: float | None = _define_metric("train\nloss", NumberFormat.LOSS, is_default=True)
    val_loss: float | None = _define_metric("val\nloss", NumberFormat.LOSS, is_default=True)
    test_loss: float | None = _define_metric("test\nloss", NumberFormat.LOSS, is_default=True)
    train_tokens_per_s: float | None = _define_metric(
        "train\ntok/s", NumberFormat.SI, is_default=True, is_timing=True
    )
    sample_tokens_per_s: float | None = _define_metric(
        "sample\ntok/s", NumberFormat.SI, is_default=True, is_timing=True
    )
    train_seconds: float | None = _define_metric(
        "train\ntime", NumberFormat.SECONDS, is_default=True, is_timing=True
    )
    # `overlap` comes from the plugin metric of that name, so it is set in tables but not in records.
    overlap: float | None = _define_metric("overlap\ndrawn", NumberFormat.PERCENT, is_default=True)
    overlap_exact: float | None = _define_metric("overlap\nexact", NumberFormat.PERCENT, is_default=True)
    flops: float | None = _define_metric("train\nFLOPs", NumberFormat.SI)  # of the whole training
    peak_memory: int | None = _define_metric("peak\nmemory", NumberFormat.BYTES, is_integer=True)
    # The number of tokens trained in the time of one reference workload.
    relative_speed: float | None = _define_metric("relative\nspeed", NumberFormat.SI, is_timing=True)
    # For running text: the length of the longest substring common to a sample and train. Tables only.
    longest_copy: int | None = _define_metric("longest\ncopy", NumberFormat.COUNT, is_integer=True)
    # The tokens that were trained before the checkpoint from which the run was last resumed.
    resumed_tokens: int | None = _define_metric("resumed\ntokens", NumberFormat.SI, is_integer=True)
    # Under --keep best: the tokens that the kept weights have trained on.
    kept_tokens: int | None = _define_metric("kept at\ntoken", NumberFormat.SI, is_integer=True)


RUN_METRICS: dict[str, MetricSpec] = {metric.name: metric.metadata["metric"] for metric in fields(RunMetrics)}
