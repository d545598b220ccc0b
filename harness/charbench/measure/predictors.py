"""Predictors of the next token's logits for a batch of prefixes that grow by one token per call."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from charbench.measure.scoring import get_scoring_batch_size
from charbench.training import torch_internals
from charbench.training.network import Network

RowAxes = list[int | None]
"""The batch axis of each leaf of a recurrent state. A single entry applies to all leaves."""


class Predictor(Protocol):
    active_rows: Tensor  # the indexes of the rows that are still predicted

    def predict(self, prefixes: Tensor, positions: int) -> Tensor:
        """Return (len(active_rows), V) logits from the last `positions` tokens of boundary and prefix.

        `prefixes` includes inactive rows, and grows by one token per call. If `positions` does not also grow
        by one, any recurrent state is reset.
        """

    def keep_rows(self, kept_indexes: Tensor) -> None:
        """Reduce `active_rows` to its entries at `kept_indexes`, if the predictor supports that."""


def choose_predictor(network: Network) -> Callable[[int], Predictor]:
    """Return a factory that takes a row count and returns a `Predictor` for `network`."""
    if network.step_method is None:
        return lambda row_count: _FullContextPredictor(network, row_count)
    row_axes = _find_row_axes(network)
    return lambda row_count: _IncrementalPredictor(network, row_count, row_axes)


def _build_inputs(network: Network, prefixes: Tensor, rows: Tensor, positions: int) -> Tensor:
    """Return the model's inputs for `rows` of `prefixes`, left-padded with the boundary token."""
    width = network.layout.get_input_width(positions)
    visible = prefixes[:, max(0, prefixes.shape[1] - width) :].index_select(0, rows)
    return visible if visible.shape[1] == width else nn.functional.pad(visible, (width - visible.shape[1], 0))


class _FullContextPredictor:
    """Calls `forward` on the whole visible context of each prefix."""

    def __init__(self, network: Network, row_count: int) -> None:
        self._network, self.active_rows = network, torch.arange(row_count, device=network.device)
        self._batch_size = get_scoring_batch_size(network)

    def predict(self, prefixes: Tensor, positions: int) -> Tensor:
        network = self._network
        inputs = _build_inputs(network, prefixes, self.active_rows, positions)
        if not network.layout.predicts_every_position:
            return network.compute_logits(inputs)
        batches = inputs.split(max(1, self._batch_size // inputs.shape[1]))
        return torch.cat([network.compute_logits(batch)[:, -1] for batch in batches])

    def keep_rows(self, kept_indexes: Tensor) -> None:
        self.active_rows = self.active_rows.index_select(0, kept_indexes)


class _IncrementalPredictor:
    """Calls the model's `step` on the newest token, and carries its state."""

    def __init__(self, network: Network, row_count: int, row_axes: RowAxes | None) -> None:
        self._network, self._row_axes = network, row_axes
        self.active_rows = torch.arange(row_count, device=network.device)
        self._state: Any = None
        self._positions = 0  # the number of tokens that the state has consumed

    def predict(self, prefixes: Tensor, positions: int) -> Tensor:
        assert self._network.step_method
        if positions != self._positions + 1:
            self._state, self._positions = None, 0
        for token in _build_inputs(self._network, prefixes, self.active_rows, positions - self._positions).T:
            logits, self._state = self._network.step_method(token.contiguous(), self._state)
        self._positions = positions
        return logits

    def keep_rows(self, kept_indexes: Tensor) -> None:
        if self._row_axes is None:  # the state cannot be indexed, so finished rows stay active
            return
        self.active_rows = self.active_rows.index_select(0, kept_indexes)
        leaves, unflatten = torch_internals.flatten_tree(self._state)
        axes = self._row_axes * len(leaves) if len(self._row_axes) == 1 else self._row_axes
        kept = [
            leaf if axis is None else leaf.index_select(axis, kept_indexes)
            for leaf, axis in zip(leaves, axes, strict=True)
        ]
        self._state = unflatten(kept)


@torch.no_grad()
def _find_row_axes(network: Network) -> RowAxes | None:
    """Return the state's batch axes, found by comparing batches of 2 and 3 rows; None if ambiguous."""
    step = network.step_method
    assert step
    state_of_two, state_of_three, axes_by_step = None, None, []
    for _ in range(3):
        state_of_two = step(network.to_tensor(np.zeros(2)), state_of_two)[1]
        state_of_three = step(network.to_tensor(np.zeros(3)), state_of_three)[1]
        axes = _find_differing_axes(state_of_two, state_of_three)
        if axes is None:
            return None
        axes_by_step.append(axes)
    all_axes = {axis for axes in axes_by_step for axis in axes}
    if len(all_axes) == 1:  # also supports a state that gains leaves, such as a queue
        return list(all_axes)
    return axes_by_step[0] if axes_by_step[0] == axes_by_step[1] == axes_by_step[2] else None


def _find_differing_axes(state_of_two: Any, state_of_three: Any) -> RowAxes | None:
    try:
        small, large = (torch_internals.flatten_tree(state)[0] for state in (state_of_two, state_of_three))
    except ImportError, AttributeError:
        return None
    if len(small) != len(large):
        return None
    axes: RowAxes = []
    for small_leaf, large_leaf in zip(small, large, strict=True):
        if not isinstance(small_leaf, Tensor | int | float | None):
            return None
        sizes = zip(getattr(small_leaf, "shape", ()), getattr(large_leaf, "shape", ()), strict=True)
        differing = {axis: pair for axis, pair in enumerate(sizes) if pair[0] != pair[1]}
        if list(differing.values()) not in ([], [(2, 3)]):
            return None
        axes.append(next(iter(differing), None))
    return axes
