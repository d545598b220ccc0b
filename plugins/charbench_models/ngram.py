"""An n-gram count model, stored as a tree of the contexts that occur.

A context's parent is that context without its oldest token; node 0 is the empty context. Prediction descends
from node 0, and at each node computes p = mass + backoff * p of the parent. An item has one start symbol, so
the descent ends at the first boundary.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from charbench import Range, hookimpl

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

_ROWS_PER_BLOCK = 2**15  # rows processed at a time, so that they fit in the CPU cache


class _Table(NamedTuple):
    """One smoothed level of the tree."""

    backoff: Floats  # by node
    sizes: Ints  # by node: the number of its n-grams
    targets: Ints  # by n-gram
    mass: Floats  # by n-gram


class NGram(nn.Module):
    """Counts of n characters in a row, with Kneser-Ney or additive smoothing."""

    edges: Tensor  # edges[node - 1] = parent * V + token, sorted
    backoff: Tensor  # by node
    first: Tensor  # a node's n-grams are first[node]:first[node + 1]
    targets: Tensor  # by n-gram
    mass: Tensor  # by n-gram

    def __init__(
        self, vocab_size: int, order: int = 6, smoothing: str = "kneser-ney", alpha: float = 1.0
    ) -> None:
        super().__init__()
        if smoothing not in ("kneser-ney", "additive"):
            raise ValueError(f"smoothing must be kneser-ney or additive, not {smoothing!r}")
        if not 1 <= order <= 32 or alpha <= 0:
            raise ValueError(f"order must be from 1 to 32, and alpha above 0, got {order=}, {alpha=}")
        self.vocab_size, self.context, self.smoothing, self.alpha = vocab_size, order - 1, smoothing, alpha
        for name in ("edges", "backoff", "first", "targets", "mass"):
            self.register_buffer(name, torch.empty(0))

    @property
    def ngrams(self) -> int:
        return len(self.mass)

    def fit(self, contexts: Tensor, targets: Tensor) -> None:
        vocab_size = self.vocab_size
        levels, endings = _build_tree(
            *_count_distinct_rows(contexts.cpu().numpy(), targets.cpu().numpy(), vocab_size), vocab_size
        )
        tables: list[_Table] = []
        continuations = np.empty(0, np.int64)
        for level in reversed(levels):
            observed, observed_counts = endings.pop()
            grams, indexes = _index_keys(np.concatenate([observed, continuations]), len(level) * vocab_size)
            counts = np.bincount(
                indexes, np.concatenate([observed_counts, np.ones_like(continuations)])
            ).astype(np.int64)
            node_indexes, tokens = np.divmod(grams, vocab_size)  # each n-gram's node, and its last token
            tables.insert(0, self._smooth_level(len(level), node_indexes, tokens, counts))
            if self.smoothing == "kneser-ney":
                # A lower-order n-gram counts the distinct tokens that precede it, not its occurrences.
                parents = level // vocab_size
                continuations = parents[node_indexes] * vocab_size + tokens
        self._store_tree(levels, tables, targets.device)

    def _smooth_level(self, node_count: int, node_indexes: Ints, tokens: Ints, counts: Ints) -> _Table:
        """Discount each n-gram's count, and give each node's remaining mass to its parent's prediction."""
        totals = np.bincount(node_indexes, counts, node_count)
        if self.smoothing == "additive":
            discounted, backoff_mass = (
                counts.astype(np.float64),
                np.full(node_count, self.alpha * self.vocab_size),
            )
            totals = totals + backoff_mass
        else:
            discounts = _estimate_discounts(counts)[np.minimum(counts, 3)]
            discounted, backoff_mass = counts - discounts, np.bincount(node_indexes, discounts, node_count)
        return _Table(
            backoff_mass / totals,
            np.bincount(node_indexes, minlength=node_count),
            tokens,
            discounted / totals[node_indexes],
        )

    def _store_tree(self, levels: list[Ints], tables: list[_Table], device: torch.device) -> None:
        """Number the nodes consecutively across all levels, and store the tree in the buffers."""
        first_nodes = np.cumsum([0, *map(len, levels)])
        edges = [
            level + first * self.vocab_size for level, first in zip(levels[1:], first_nodes, strict=False)
        ]
        backoff, sizes, tokens, mass = (np.concatenate(column) for column in zip(*tables, strict=True))
        # The last edge is a sentinel, which keeps searches in bounds.
        self.edges = torch.from_numpy(np.concatenate([*edges, [2**62]])).to(device)
        self.backoff = torch.from_numpy(backoff).to(device, torch.float32)
        self.first = torch.from_numpy(np.concatenate([[0], sizes.cumsum()])).to(device)
        self.targets = torch.from_numpy(tokens).to(device, torch.int32)
        self.mass = torch.from_numpy(mass).to(device, torch.float32)

    def forward(self, tokens: Tensor) -> Tensor:
        # Rows that share a node share its distribution, so each level is computed once per node.
        vocab_size = self.vocab_size
        rows = torch.arange(len(tokens), device=tokens.device)
        nodes, slots = rows.new_zeros(1), torch.zeros_like(rows)  # row r is at nodes[slots[r]]
        levels = [self._interpolate_nodes(nodes, self.mass.new_full((1, vocab_size), 1 / vocab_size))]
        deepest, level_offset = slots.clone(), 0  # row r gets the distribution torch.cat(levels)[deepest[r]]
        for column in reversed(tokens.unbind(1)):
            # Look up each distinct pair of a node and the next older token among the tree's edges.
            pairs, slots = torch.unique(slots * vocab_size + _select_rows(column, rows), return_inverse=True)
            parents = pairs // vocab_size
            keys = _select_rows(nodes, parents) * vocab_size + pairs % vocab_size
            indexes = torch.searchsorted(self.edges, keys)
            is_match = _select_rows(self.edges, indexes) == keys
            # Rows whose longer context occurs in train descend one level; the others stop.
            active, matched = _select_rows(is_match, slots).nonzero()[:, 0], is_match.nonzero()[:, 0]
            new_slots = is_match.cumsum(0) - 1
            rows, slots, nodes = (
                _select_rows(rows, active),
                _select_rows(new_slots, _select_rows(slots, active)),
                _select_rows(indexes, matched) + 1,
            )
            level_offset += len(levels[-1])
            deepest.scatter_(0, rows, level_offset + slots)
            levels.append(
                self._interpolate_nodes(nodes, _select_rows(levels[-1], _select_rows(parents, matched)))
            )
        return _select_rows(torch.cat(levels), deepest).clamp_(min=1e-37).log_()

    def _interpolate_nodes(self, nodes: Tensor, parent_distributions: Tensor) -> Tensor:
        """Return the (nodes, V) distributions of `nodes`, given the distributions of their parents."""
        starts = _select_rows(self.first, nodes)
        sizes = _select_rows(self.first, nodes + 1) - starts
        node_indexes = torch.repeat_interleave(sizes)
        grams = _select_rows(starts - sizes.cumsum(0) + sizes, node_indexes) + torch.arange(
            len(node_indexes), device=nodes.device
        )
        blended = parent_distributions * _select_rows(self.backoff, nodes)[:, None]  # (nodes, V)
        cells = node_indexes * self.vocab_size + _select_rows(self.targets, grams)
        blended.view(-1).index_add_(0, cells, _select_rows(self.mass, grams))
        return blended


def _select_rows(values: Tensor, indexes: Tensor) -> Tensor:
    """Return `values[indexes]`, much faster than torch's general indexing does."""
    return values.index_select(0, indexes)


def _count_distinct_rows(contexts: Ints, targets: Ints, vocab_size: int) -> tuple[list[Ints], Ints, Ints]:
    """Return the distinct rows as context columns (newest first), targets, and counts.

    Each row is encoded as an integer in base `vocab_size`, so that sorting finds the duplicates. If that
    would overflow int64, no rows are merged.
    """
    columns = list(contexts.T[::-1])
    if vocab_size ** (len(columns) + 1) >= 2**63:
        return columns, targets, np.ones_like(targets)
    keys = np.zeros(len(targets), np.int64)
    for start in range(0, len(keys), _ROWS_PER_BLOCK):
        block = keys[start : start + _ROWS_PER_BLOCK]
        for column in (*columns, targets):
            block *= vocab_size
            block += column[start : start + _ROWS_PER_BLOCK]
    keys.sort()
    starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
    *columns, targets = np.unravel_index(keys[starts], [vocab_size] * (len(columns) + 1))
    return columns, targets, np.diff(starts, append=len(keys))


def _build_tree(
    columns: list[Ints], targets: Ints, counts: Ints, vocab_size: int
) -> tuple[list[Ints], list[tuple[Ints, Ints]]]:
    """Return, for each depth, the nodes and the rows whose context ends there.

    A node is parent * V + token. The rows are a pair of arrays: node * V + target, and the count.
    """
    levels, endings = [np.zeros(1, np.int64)], []
    rows, nodes = np.arange(len(targets)), np.zeros(len(targets), np.int64)
    tokens = np.ones(len(targets), np.int64)
    for column in columns:
        ended = np.flatnonzero(tokens == 0)
        endings.append((nodes[ended] * vocab_size + targets[rows[ended]], counts[rows[ended]]))
        active = np.flatnonzero(tokens != 0)
        rows = rows[active]
        tokens = column[rows]
        edges, nodes = _index_keys(nodes[active] * vocab_size + tokens, len(levels[-1]) * vocab_size)
        levels.append(edges)
    return levels, [*endings, (nodes * vocab_size + targets[rows], counts[rows])]


def _index_keys(keys: Ints, bound: int) -> tuple[Ints, Ints]:
    """Return the distinct keys and each key's index among them, without sorting if `bound` is small."""
    if bound > 16 * len(keys):
        return np.unique(keys, return_inverse=True)
    seen = np.zeros(bound, bool)
    seen[keys] = True
    distinct = np.flatnonzero(seen)
    indexes = np.empty(bound, np.int32)
    indexes[distinct] = np.arange(len(distinct))
    return distinct, indexes[keys].astype(np.int64)


def _estimate_discounts(counts: Ints) -> Floats:
    """Return the discounts for counts of 0, 1, 2 and 3 or more (Chen and Goodman, 1998).

    Fixed values are used if the data gives no valid estimate.
    """
    frequencies = np.bincount(np.minimum(counts, 5), minlength=6)  # frequencies[k] n-grams have count k
    if frequencies[1:4].all():
        count = np.arange(1, 4)
        estimate = (
            count
            - (count + 1)
            * frequencies[1]
            / (frequencies[1] + 2 * frequencies[2])
            * frequencies[2:5]
            / frequencies[1:4]
        )
        if (estimate > 0).all():
            return np.concatenate([[0.0], estimate])
    return np.array([0.0, 0.5, 1.0, 1.5])


@hookimpl
def register_models(register: Callable[..., None]) -> None:
    register("ngram", NGram, kind="counts", search={"order": Range(2, 10)})
