"""Computing losses: the same predictions for every kind of model, in eval mode, summed in float64."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from charbench.data.arrays import Floats, Ints, Tokens
from charbench.data.corpus import DatasetSplit
from charbench.training.network import Network

_CHUNK_ENTRIES = 2**23  # context entries per chunk, so that memory use does not grow with the data
_MAX_RECURRENT_ROWS = 128  # more would exceed the CPU cache


def get_scoring_batch_size(network: Network) -> int:
    """Return the number of predictions per scoring batch.

    It is large enough to amortize overhead, and smaller for a large alphabet or context.
    """
    preferred_size = 4096
    # A recurrent layer has an overhead per position, so long rows must be scored many at a time.
    if widths := [layer.hidden_size for layer in network.module.modules() if isinstance(layer, nn.RNNBase)]:
        preferred_size = max(
            preferred_size, min(_MAX_RECURRENT_ROWS * network.window.length, 2**16, 2**22 // max(widths))
        )
    return max(16, min(preferred_size, 2**21 // network.vocab_size, 2**17 // max(1, network.layout.context)))


def iter_scoring_chunks(network: Network, split: DatasetSplit) -> Iterator[DatasetSplit]:
    return split.iter_chunks(_CHUNK_ENTRIES // max(8, network.layout.context))


def to_log_probabilities(logits: Tensor) -> Tensor:
    return logits.float().log_softmax(-1)


def gather_targets(network: Network, log_probabilities: Tensor, predictions: Ints, tokens: Tokens) -> Floats:
    """Return the log-probability of each prediction's target. Only these entries leave the device."""
    return (
        log_probabilities.flatten()[network.to_tensor(predictions * network.vocab_size + tokens)]
        .cpu()
        .double()
        .numpy()
    )


@torch.no_grad()
def compute_token_losses(network: Network, split: DatasetSplit, batch_size: int | None = None) -> Floats:
    """Return the loss, in nats, of each entry of `split.tokens`."""
    network.module.eval()
    chunks = iter_scoring_chunks(network, split)
    by_chunk = [
        _compute_chunk_losses(network, chunk, batch_size or get_scoring_batch_size(network))
        for chunk in chunks
    ]
    return np.concatenate([np.empty(0), *by_chunk])


def compute_split_loss(network: Network, split: DatasetSplit, batch_size: int | None = None) -> float:
    """Return the mean loss of `split`, in nats per character."""
    units = split.units
    return units.compute_mean_loss(
        units.sum_losses(split.to_character_losses(compute_token_losses(network, split, batch_size)))
    )


def _compute_chunk_losses(network: Network, chunk: DatasetSplit, batch_size: int) -> Floats:
    losses = np.empty(len(chunk.tokens))
    for batch in network.layout.iter_scoring_batches(chunk, network.vocab_size, batch_size):
        log_probabilities = to_log_probabilities(network.compute_logits(network.to_tensor(batch.inputs)))
        losses[batch.tokens] = -gather_targets(
            network, log_probabilities, batch.predictions, chunk.tokens[batch.tokens]
        )
    return losses
