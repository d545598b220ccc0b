"""Checks for model errors that the loss audit cannot detect, or that should be found before training."""

from dataclasses import replace

import numpy as np
import torch

from charbench.data.arrays import Floats
from charbench.data.corpus import Corpus, DatasetSplit, ScoringSequences
from charbench.errors import ModelError
from charbench.measure import audit
from charbench.measure.invariance import check_invariance
from charbench.measure.loss_samples import select_loss_samples
from charbench.measure.scoring import compute_token_losses
from charbench.measure.warnings import find_warnings
from charbench.training.model_builder import ModelBuilder
from charbench.training.network import Network

_PROBE_TOKENS = 48
_UNTRAINED_TOKENS, _UNTRAINED_SAMPLES = 256, 7


def check_untrained(builder: ModelBuilder, corpus: Corpus, device: str = "cpu") -> list[str]:
    """Raise `ModelError` for a fault of the untrained model, before any budget is spent. Return warnings."""
    if not builder.plugin.kind.is_trained:  # a count model predicts nothing until it is fitted
        return []
    network = builder.build(0, device)
    network.apply_max_norms()
    check_predictions(network, corpus.train)
    first_chunk = next(corpus.train.iter_chunks(_UNTRAINED_TOKENS))
    losses = compute_token_losses(network, first_chunk)
    require_finite(losses, "train")
    subset = replace(corpus, train=first_chunk)
    audit.verify_loss_samples(
        network,
        subset,
        select_loss_samples("train", first_chunk, network.window, losses, _UNTRAINED_SAMPLES),
    )
    check_invariance(network, corpus.train, max_cost=0)
    return list(find_warnings(network))


def require_finite(losses: Floats, split_name: str) -> None:
    if np.isnan(losses).any():
        raise ModelError(
            f"some logits on {split_name} are NaN or infinite; look for a log or a division of 0, "
            "or a row that is masked completely"
        )
    if np.isinf(losses).any():
        raise ModelError(
            f"it gives the logit -inf to a token that does occur in {split_name}, so its loss is infinite; "
            "mask only what can never come next, and smooth counts"
        )


@torch.no_grad()
def check_predictions(network: Network, split: DatasetSplit) -> None:
    """Check on a subset of `split` that the outputs are logits, and that `step` agrees with `forward`."""
    network.module.eval()
    subset = split.take_subset(_PROBE_TOKENS, network.window.length)
    batch = next(network.layout.iter_scoring_batches(subset, network.vocab_size, _PROBE_TOKENS))
    logits = network.compute_logits(network.to_tensor(batch.inputs))
    if (logits >= 0).all() and ((logits.sum(-1) - 1).abs() < 1e-3).all():
        raise ModelError(
            "it returns probabilities, which would get a second softmax; return the logits, or their log"
        )
    if network.step_method:
        with audit.compute_in_float32(network, network.to_tensor(batch.inputs[:1])):
            _check_step_method(network, subset.make_sequences(network.window))


def _check_step_method(network: Network, sequences: ScoringSequences) -> None:
    assert network.step_method
    length = int(sequences.lengths.max())
    inputs, targets = sequences.gather_padded(np.arange(len(sequences.lengths)), length)
    tokens, is_scored = network.to_tensor(inputs), network.to_tensor(targets) >= 0
    expected, state, step_logits = network.compute_logits(tokens).clone(), None, []
    for position in range(length):
        result = network.step_method(tokens[:, position], state)
        is_pair = isinstance(result, tuple) and len(result) == 2
        if not is_pair or getattr(result[0], "shape", None) != expected[:, position].shape:
            raise _make_step_error(position)
        step_logits.append(result[0].clone())
        state = result[1]
    differs = (audit.find_differences(expected, torch.stack(step_logits, dim=1)) & is_scored).any(0)
    if differs.any():
        raise _make_step_error(int(differs.nonzero()[0]))


def _make_step_error(position: int) -> ModelError:
    return ModelError(
        f"step disagrees with forward at position {position}, so samples would not follow the "
        "scored distribution; step(token, state) must return (logits, state); state starts as None"
    )
