"""Measuring the loss on running text as a function of the context length."""

import numpy as np
import torch

from charbench.data.arrays import Floats, Ints
from charbench.data.corpus import Corpus
from charbench.measure.scoring import gather_targets, get_scoring_batch_size, to_log_probabilities
from charbench.training.network import Network

_MAX_TARGETS = 1024
_MAX_INPUT_TOKENS = 2**17  # total input tokens at the longest context; limits the number of targets


def compute_loss_by_context(
    network: Network, corpus: Corpus, val_losses: Floats, val_loss: float
) -> list[tuple[float, float]]:
    """Return (context length in characters, val loss) pairs.

    The same targets are predicted at each context length. Their mean excess over `val_losses` is added to
    `val_loss`, so the result does not depend on the difficulty of the sampled targets.
    """
    max_context = min(network.layout.get_input_width(network.window.length), len(val_losses) // 2)
    if not max_context:
        return []
    target_count = min(
        _MAX_TARGETS, max(128, _MAX_INPUT_TOKENS // max_context), len(val_losses) - max_context
    )
    targets = np.linspace(max_context, len(val_losses) - 1, target_count).astype(np.int64)
    points = []
    for context in [*(2**power for power in range((max_context - 1).bit_length())), max_context]:
        excess_loss = float(np.mean(_compute_losses(network, corpus, targets, context) - val_losses[targets]))
        if np.isfinite(excess_loss):
            ratio = corpus.tokens_per_character
            points.append((context / ratio, val_loss + excess_loss * ratio))
    return points


@torch.no_grad()
def _compute_losses(network: Network, corpus: Corpus, targets: Ints, context: int) -> Floats:
    """Return the losses of `targets` given `context` tokens.

    A window model's earlier positions hold the boundary token, as they do at the start of the text.
    """
    inputs = network.to_tensor(
        network.layout.build_next_token_inputs(corpus.val.gather_contexts(context, targets), context)
    )
    predictions_per_row = context if network.layout.predicts_every_position else 1
    log_probabilities = []
    for batch in inputs.split(max(1, get_scoring_batch_size(network) // predictions_per_row)):
        logits = network.compute_logits(batch).reshape(len(batch), -1, network.vocab_size)
        log_probabilities.append(to_log_probabilities(logits[:, -1]))
    return -gather_targets(
        network, torch.cat(log_probabilities), np.arange(len(targets)), corpus.val.tokens[targets]
    )
