"""Pooled targets: training on the distribution of the tokens that follow a context in train.

The gradient over an epoch equals that with single targets. Each batch is less noisy, so fewer are needed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from charbench.data.arrays import Floats, Ints
from charbench.data.corpus import DatasetSplit
from charbench.data.items import ItemList
from charbench.data.layouts import Bucket, Layout, WindowLayout

_INSPECTION_TOKENS = 2**21
_SAMPLING_EXPONENT = 0.6  # a context that occurs n times is sampled n^0.6 times per epoch


@dataclass(frozen=True)
class TargetPooling:
    mode: str  # none | prefix | context
    vocab_size: int

    def apply(
        self, buckets: list[Bucket], items: DatasetSplit, layout: Layout, held_out: int
    ) -> list[Bucket]:
        """Return `buckets` with pooled targets.

        The first `held_out` tokens are in no pool. A sequence model's context is the whole prefix.
        """
        if self.mode == "none":
            return buckets
        assert isinstance(items, ItemList)
        if self.mode == "context" and isinstance(layout, WindowLayout):
            return [_pool_by_context(bucket, items, layout, self.vocab_size, held_out) for bucket in buckets]
        return _pool_by_prefix(buckets, items, self.vocab_size, held_out)


@dataclass(frozen=True)
class _SparseTargets:
    """A sparse matrix of next-token weights.

    Row t < `vocab_size` is one-hot for token t; later rows are pools.
    """

    vocab_size: int
    # Row r has the entries `row_offsets[r]:row_offsets[r + 1]`. A trailing 0 makes row -1 empty.
    row_offsets: Ints
    tokens: Ints
    weights: NDArray[np.float32]

    @classmethod
    def from_pairs(cls, pairs: Ints, weights: Floats, vocab_size: int) -> _SparseTargets:
        """Build the matrix from sorted `pairs`, each of which is pool * vocab_size + token."""
        pools, tokens = np.divmod(pairs, vocab_size)
        sizes = np.concatenate([np.ones(vocab_size, np.int64), np.bincount(pools)])
        row_offsets = np.concatenate([[0], sizes.cumsum(), [0]])
        weights = np.concatenate([np.ones(vocab_size), weights])
        return cls(
            vocab_size, row_offsets, np.append(np.arange(vocab_size), tokens), weights.astype(np.float32)
        )

    def to_dense(self, rows: Ints) -> NDArray[np.float32]:
        """Return the (..., V) weights of `rows`. Row -1, which is padding, is all zeros."""
        flat = rows.ravel()
        starts = self.row_offsets[flat]
        sizes = self.row_offsets[flat + 1] - starts
        entries = np.repeat(starts - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
        flat_indexes = np.repeat(np.arange(len(flat)) * self.vocab_size, sizes) + self.tokens[entries]
        dense = np.zeros(len(flat) * self.vocab_size, np.float32)
        dense[flat_indexes] = self.weights[entries]
        return dense.reshape(*rows.shape, self.vocab_size)


def measure_prefix_repetition(train: DatasetSplit, vocab_size: int) -> float:
    """Return the fraction of the distinct items' prefixes that an earlier item also has; 0 for a text."""
    items = train.take_subset(_INSPECTION_TOKENS)
    if not isinstance(items, ItemList):
        return 0.0
    levels = _iter_shared_prefixes(items, vocab_size, held_out=0)
    return sum(len(pools) - int(pools.max()) - 1 for _, pools, _, _ in levels) / len(items.tokens)


def _pool_by_prefix(buckets: list[Bucket], items: ItemList, vocab_size: int, held_out: int) -> list[Bucket]:
    """Return the same batches, with each target pooled over all the items that share its prefix."""
    rows = items.tokens.astype(np.int32)  # single targets, unless replaced by a pool
    pairs, fractions = [np.zeros(0, np.int64)], [np.zeros(0)]
    pool_count = 0
    for positions, pools, level_pairs, counts in _iter_shared_prefixes(items, vocab_size, held_out):
        rows[positions] = vocab_size + pool_count + pools
        sizes = np.bincount(pools)
        pairs.append(level_pairs + pool_count * vocab_size)
        fractions.append(counts / sizes[level_pairs // vocab_size])
        pool_count += len(sizes)
    table = _SparseTargets.from_pairs(np.concatenate(pairs), np.concatenate(fractions), vocab_size)
    return [_attach_targets(bucket, items, rows, table) for bucket in buckets]


def _iter_shared_prefixes(
    items: ItemList, vocab_size: int, held_out: int
) -> Iterator[tuple[Ints, Ints, Ints, Ints]]:
    """Yield, for each prefix length, the targets whose prefix several items share.

    Each tuple has their positions, their pools, the distinct pool * vocab_size + token pairs, and the pairs'
    counts.
    """
    positions = items.starts[items.starts >= held_out]
    pools = np.zeros(len(positions), np.int64)
    while len(positions):
        keys = pools * vocab_size + items.tokens[positions]
        pairs, pair_indexes, counts = np.unique(keys, return_inverse=True, return_counts=True)
        yield positions, pools, pairs, counts
        stays_shared = (counts > 1) & (pairs % vocab_size != 0)
        is_active = stays_shared[pair_indexes]
        positions, pools = positions[is_active] + 1, (stays_shared.cumsum() - 1)[pair_indexes[is_active]]


def _pool_by_context(
    bucket: Bucket, items: ItemList, layout: WindowLayout, vocab_size: int, held_out: int
) -> Bucket:
    """Return `bucket` with targets pooled by context. Frequent contexts are undersampled and upweighted."""
    keys = layout.compute_context_keys(items, vocab_size)[held_out:]
    _, examples, pools, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    pairs, counts = np.unique(pools * vocab_size + items.tokens[held_out:], return_counts=True)
    draws = np.rint(sizes**_SAMPLING_EXPONENT).astype(np.int64)
    # Each row sums to 1 on average.
    weights = counts / draws[pairs // vocab_size] * (draws.sum() / sizes.sum())
    rows = np.concatenate([np.full(held_out, -1), vocab_size + pools])
    bucket = replace(bucket, members=np.repeat(held_out + examples, draws))
    return _attach_targets(bucket, items, rows, _SparseTargets.from_pairs(pairs, weights, vocab_size))


def _attach_targets(
    bucket: Bucket, items: ItemList, rows: NDArray[np.integer], table: _SparseTargets
) -> Bucket:
    """Return `bucket` with targets from `table`. `rows` maps each token of `items` to a row of `table`."""

    def gather(members: Ints) -> tuple[Ints, Ints]:
        inputs, targets = bucket.gather(members)
        if targets.ndim == 1:  # the members are windows, not whole items
            return inputs, rows[members].astype(np.int64)
        positions = items.starts[members, None] + np.arange(bucket.width)
        return inputs, np.where(targets >= 0, rows.take(positions, mode="clip"), targets)

    return replace(bucket, gather=gather, expand_targets=table.to_dense)
