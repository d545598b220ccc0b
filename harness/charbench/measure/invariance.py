"""Checking that a prediction ignores later tokens, their number, and the other rows of its batch.

The loss audit samples a few tokens, and tolerates rounding errors. This check perturbs the input at every
position, and computes in float32 whatever precision the model uses.
"""

import numpy as np
import torch
from torch import Tensor

from charbench.data.arrays import Ints
from charbench.data.corpus import DatasetSplit
from charbench.errors import ModelError
from charbench.measure import audit
from charbench.measure.scoring import get_scoring_batch_size
from charbench.training.network import Network

THOROUGH_COST, QUICK_COST = 3e10, 2e9
"""Limits on probe tokens times model parameters. Above the limit, only some positions are perturbed."""

_MAX_TOKENS = 2**19
_MIN_POSITIONS = 8
_ROW_COUNT = 8
_SAME_SHAPE_TOLERANCE = 1e-4  # an FFT or a mixture of experts rounds differently when later tokens change


@torch.no_grad()
def check_invariance(network: Network, split: DatasetSplit, max_cost: float) -> None:
    """Raise `ModelError` if a prediction on a subset of `split` depends on anything but its prefix."""
    network.module.eval()
    subset = split.take_subset(_ROW_COUNT, network.window.length)
    batch_size = _ROW_COUNT * (network.window.length if network.layout.predicts_every_position else 1)
    inputs = network.to_tensor(
        next(network.layout.iter_scoring_batches(subset, network.vocab_size, batch_size)).inputs
    )
    with audit.compute_in_float32(network, inputs[:1]):
        logits = network.compute_logits(inputs[:1]).clone()
        if audit.has_logit_mismatch(
            logits, network.compute_logits(torch.cat([inputs, _perturb_tokens(network, inputs)]))[:1]
        ):
            raise ModelError(audit.BATCH_DEPENDENCE)
        if network.layout.predicts_every_position and inputs.shape[1] > 1:
            _check_later_tokens(network, inputs[0], max_cost)
            _check_length(network, inputs[:1], logits)


def _check_later_tokens(network: Network, tokens: Tensor, max_cost: float) -> None:
    length = len(tokens)
    max_rows = int(min(_MAX_TOKENS, max_cost / max(1, network.count_parameters())) / length)
    perturbation_starts = network.to_tensor(_choose_positions(length, max(_MIN_POSITIONS, max_rows)))
    positions = torch.arange(length, device=network.device)
    for starts in perturbation_starts.split(max(1, get_scoring_batch_size(network) // length)):
        is_kept = positions < starts[:, None]  # (rows, length)
        perturbed = torch.where(is_kept, tokens, _perturb_tokens(network, tokens.expand_as(is_kept)))
        logits = network.compute_logits(torch.cat([tokens[None], perturbed]))
        differs = audit.find_differences(logits[:1], logits[1:], _SAME_SHAPE_TOLERANCE) & is_kept
        if differs.any():
            row, position = differs.nonzero()[0].tolist()
            raise ModelError(
                f"{audit.FUTURE_DEPENDENCE}. The logits at position {position} change with the tokens from "
                f"position {int(starts[row])} on"
            )


def _check_length(network: Network, inputs: Tensor, logits: Tensor) -> None:
    length = inputs.shape[1]
    for prefix_length in sorted({1, length // 2, length - 1}):
        if audit.has_logit_mismatch(
            logits[:, :prefix_length], network.compute_logits(inputs[:, :prefix_length])
        ):
            raise ModelError(
                f"{audit.FUTURE_DEPENDENCE}. Its logits for {prefix_length} tokens change when "
                f"{length - prefix_length} more follow them"
            )


def _choose_positions(length: int, count: int) -> Ints:
    """Return up to `count` positions from 1 to `length` - 1: the first, the last, and random others."""
    middle = np.random.default_rng(0).permutation(np.arange(2, length - 1))
    return np.unique(np.concatenate([[1, length - 1], middle[: count - 2]]))


def _perturb_tokens(network: Network, tokens: Tensor) -> Tensor:
    """Replace every token with a random other one."""
    shifts = np.random.default_rng(0).integers(1, network.vocab_size, tokens.shape)
    return (tokens + network.to_tensor(shifts)) % network.vocab_size
