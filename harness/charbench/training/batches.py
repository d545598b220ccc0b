"""An infinite, seeded stream of training batches in a few fixed shapes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from charbench.data.arrays import Ints
from charbench.data.corpus import DatasetSplit
from charbench.data.layouts import Bucket, Layout
from charbench.data.pooling import TargetPooling

_PERMUTATION_BLOCK_SIZE = 2**16


class ShuffledSampler:
    """Samples a bucket's members without replacement, and reshuffles them after each epoch."""

    def __init__(self, bucket: Bucket, seed: int) -> None:
        self._bucket, self._generator = bucket, np.random.default_rng((seed, bucket.stream))
        self._start_epoch()

    def _start_epoch(self) -> None:
        self._epoch_state, self._position = self._generator.bit_generator.state, 0
        self._blocks = _shuffle_members(self._bucket, self._generator)
        self._block = np.zeros(0, np.int64)  # the remainder of the current block

    def take(self, count: int) -> Ints:
        taken = [self._block[:0]]
        while count:
            if self._position == len(self._bucket.members):
                self._start_epoch()
            if not len(self._block):
                self._block = next(self._blocks)
            members, self._block = self._block[:count], self._block[count:]
            taken.append(members)
            self._position += len(members)
            count -= len(members)
        return np.concatenate(taken)

    def state_dict(self) -> dict[str, Any]:
        return {"generator": self._epoch_state, "position": self._position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Repeat the shuffle of the current epoch, and skip the members that were already taken."""
        self._generator.bit_generator.state = state["generator"]
        self._start_epoch()
        while remaining := state["position"] - self._position:
            self.take(min(remaining, _PERMUTATION_BLOCK_SIZE))


def _shuffle_members(bucket: Bucket, generator: np.random.Generator) -> Iterator[Ints]:
    """Yield each member once, in blocks."""
    members = bucket.members
    if isinstance(members, range):
        first = members.start + int(generator.integers(bucket.offset_count))
        yield from (first + members.step * indexes for indexes in _iter_permutation(len(members), generator))
    else:
        yield generator.permutation(members)


def _iter_permutation(count: int, generator: np.random.Generator) -> Iterator[Ints]:
    """Yield a random permutation of `range(count)` in blocks, without materializing it.

    Each operation below is a bijection on integers of `bits` bits. Results of `count` or more are dropped.
    """
    bits = max(2, (count - 1).bit_length())
    keys = generator.integers(2**bits, size=(4, 2)).tolist()
    for start in range(0, 2**bits, _PERMUTATION_BLOCK_SIZE):
        indexes = np.arange(start, min(start + _PERMUTATION_BLOCK_SIZE, 2**bits))
        for factor, offset in keys:
            indexes = (indexes * (factor | 1) + offset) & (2**bits - 1)
            indexes ^= indexes >> (bits // 2)
        yield indexes[indexes < count]


@dataclass(frozen=True)
class BatchChunk:
    """The batches of consecutive steps. Step n takes the next unused batch of bucket `buckets[n]`."""

    buckets: Ints
    tokens: Ints  # the number of predictions in each step
    batches: dict[int, tuple[Ints, Ints]]  # by bucket: inputs and targets, each (steps, rows, ...)


class BatchLoader:
    """Loads training batches, in an order that does not depend on how many steps are requested at a time."""

    def __init__(
        self,
        train: DatasetSplit,
        layout: Layout,
        batch_size: int,
        seed: int,
        held_out: int = 0,
        pooling: TargetPooling | None = None,
    ) -> None:
        train = train.expand_repeats()
        self.buckets = layout.build_buckets(train, batch_size, held_out)
        if pooling:
            self.buckets = pooling.apply(self.buckets, train, layout, held_out)
        # The maximum number of predictions in one step.
        self.max_step_tokens = max(
            bucket.row_count * (bucket.width if layout.predicts_every_position else 1)
            for bucket in self.buckets
        )
        self._samplers = [ShuffledSampler(bucket, seed) for bucket in self.buckets]
        self._steps_per_epoch = np.array([len(bucket.members) / bucket.row_count for bucket in self.buckets])
        self._steps_taken = np.zeros(len(self.buckets), np.int64)

    def take(self, steps: int, max_tokens: int | None = None) -> BatchChunk:
        """Return the batches of the next `steps` steps, truncated to at most `max_tokens` predictions."""
        bucket_of_step = self._schedule_buckets(steps)
        tokens, batches = np.zeros(steps, np.int64), {}
        for bucket_index in np.unique(bucket_of_step).tolist():
            is_in_bucket = bucket_of_step == bucket_index
            inputs, targets = self._gather_batches(bucket_index, int(is_in_bucket.sum()))
            batches[bucket_index] = inputs, targets
            tokens[is_in_bucket] = (targets >= 0).sum(1)
        chunk = BatchChunk(bucket_of_step, tokens, batches)
        if max_tokens is not None and tokens.sum() > max_tokens:
            return _truncate_chunk(chunk, max_tokens)
        return chunk

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self._steps_taken.tolist(),
            "orders": [sampler.state_dict() for sampler in self._samplers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._steps_taken[:] = state["steps"]
        for sampler, sampler_state in zip(self._samplers, state["orders"], strict=True):
            sampler.load_state_dict(sampler_state)

    def _schedule_buckets(self, steps: int) -> Ints:
        """Return the bucket of each step. Each bucket's batches are spaced evenly over an epoch."""
        batch_midpoints = self._steps_taken[:, None] + np.arange(steps) + 0.5  # (buckets, steps)
        due_epochs = batch_midpoints / self._steps_per_epoch[:, None]
        return np.argsort(due_epochs, axis=None, kind="stable")[:steps] // steps

    def _gather_batches(self, bucket_index: int, count: int) -> tuple[Ints, Ints]:
        bucket = self.buckets[bucket_index]
        inputs, targets = bucket.gather(self._samplers[bucket_index].take(count * bucket.row_count))
        self._steps_taken[bucket_index] += count
        return inputs.reshape(count, bucket.row_count, bucket.width), targets.reshape(count, -1)


def _truncate_chunk(chunk: BatchChunk, max_tokens: int) -> BatchChunk:
    """Drop the steps beyond `max_tokens`, and turn the last batch's surplus targets into padding."""
    last = int(np.searchsorted(chunk.tokens.cumsum(), max_tokens))
    buckets, tokens = chunk.buckets[: last + 1], chunk.tokens[: last + 1]
    tokens[last] -= tokens.sum() - max_tokens
    index_in_bucket = (buckets == buckets[last]).sum() - 1
    targets = chunk.batches[buckets[last]][1][index_in_bucket]
    targets[np.flatnonzero(targets >= 0)[tokens[last] :]] = -1
    return BatchChunk(buckets, tokens, chunk.batches)
