"""Selecting the scored tokens that the audit predicts again."""

from itertools import zip_longest

import numpy as np

from charbench.data.arrays import Floats, Ints
from charbench.data.context_window import ContextWindow
from charbench.data.corpus import DatasetSplit, ScoringSequences
from charbench.schema.record import TokenLossSample

_SAMPLE_COUNTS = {"val": 48, "test": 20, "train": 20}
_MAX_INPUT_TOKENS = 20_000  # total prefix tokens of one split's loss samples; matters for very long items
_MIN_SAMPLES = 12  # per split, regardless of `_MAX_INPUT_TOKENS`
_AUDIT_SUBSET_TOKENS = 2048
_SEARCHED_TOKENS = 2**21  # leading tokens that are searched for the lowest and highest losses


def select_audit_subset(train: DatasetSplit) -> DatasetSplit:
    """Return the subset of `train` on which a trained module is compared with its stored weights."""
    return train.take_subset(_AUDIT_SUBSET_TOKENS)


def select_loss_samples(
    split_name: str, split: DatasetSplit, window: ContextWindow, losses: Floats, max_count: int | None = None
) -> list[TokenLossSample]:
    """Return the tokens of `split` that are most likely to reveal a fault, and some random ones."""
    if not len(losses):
        return []
    max_count = max_count or _SAMPLE_COUNTS[split_name]
    candidates = _list_candidates(split, split.make_sequences(window), losses, max_count)
    interleaved = [int(index) for group in zip_longest(*candidates) for index in group if index is not None]
    samples: list[TokenLossSample] = []
    input_token_count = 0
    for index in list(dict.fromkeys(interleaved))[:max_count]:
        input_token_count += window.count_visible(len(split.get_prefix(index))) - 1
        if input_token_count > _MAX_INPUT_TOKENS and len(samples) >= _MIN_SAMPLES:
            break
        samples.append(TokenLossSample(split_name, index, float(losses[index])))
    return samples


def _list_candidates(
    split: DatasetSplit, sequences: ScoringSequences, losses: Floats, count: int
) -> list[Ints]:
    """Return one array of token indexes for each selection criterion."""
    generator = np.random.default_rng(0)
    tokens, searched = split.tokens[:_SEARCHED_TOKENS], losses[:_SEARCHED_TOKENS]
    # A low loss is normal at an item's end, but suspicious for a rare character.
    rarity = -np.log(np.bincount(tokens)[tokens] / len(tokens))
    longest = _find_smallest(-sequences.lengths, count)
    starts, lengths = sequences.starts[longest], sequences.lengths[longest]
    last_characters = starts + np.maximum(lengths - 2, 0)
    ends = starts + lengths - 1
    return [
        _find_smallest(searched, count),
        _find_smallest(searched - rarity, count),
        np.stack([last_characters, ends], axis=1).ravel(),
        starts + generator.integers(lengths),
        _find_smallest(-searched, count),
        generator.integers(len(losses), size=count),
        generator.integers(len(losses), size=count),
    ]


def _find_smallest(values: Floats | Ints, count: int) -> Ints:
    """Return the indexes of the `count` smallest values, in ascending order of value."""
    index = np.argpartition(values, min(count, len(values) - 1))[:count]
    return index[np.argsort(values[index], kind="stable")]
