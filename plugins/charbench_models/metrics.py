"""The built-in metrics."""

import math
from collections.abc import Callable

from charbench import Evidence, hookimpl


def overlap(evidence: Evidence) -> float | None:
    """The fraction of samples that are training items; for text, of sampled characters that are copied."""
    samples = evidence.samples
    if not samples:
        return None
    if evidence.copied is not None:
        return sum(end - start for spans in evidence.copied for start, end in spans) / sum(map(len, samples))
    return sum(sample in evidence.train_items for sample in samples) / len(samples)


def distinct(evidence: Evidence) -> float | None:
    """The fraction of samples that are distinct."""
    return len(set(evidence.samples)) / len(evidence.samples) if evidence.samples else None


def bits_per_char(evidence: Evidence) -> float:
    """The val loss in bits; an item's end counts as a character."""
    return evidence.val_loss / math.log(2)


@hookimpl
def register_metrics(register: Callable[..., None]) -> None:
    register("overlap", overlap)
    register("distinct", distinct, show=False)
    register("bits_per_char", bits_per_char, show=False)
