"""Safetensors files: a training's holds the weights, and a run's adds the val and test losses."""

from collections.abc import Mapping

import safetensors.torch
import torch
from torch import Tensor

from charbench.data.arrays import Floats
from charbench.data.corpus import Corpus
from charbench.data.token_losses import TokenLosses
from charbench.errors import LengthError
from charbench.measure.split_scores import CorpusScores
from charbench.schema.record import ITEM_LOSSES_PREFIX, WEIGHTS_PREFIX
from charbench.training.model_builder import ModelBuilder
from charbench.training.network import Network


def serialize_weights(network: Network) -> bytes:
    # Cloned, as safetensors refuses tensors that share memory.
    tensors = network.get_weights().items()
    return safetensors.torch.save(
        {WEIGHTS_PREFIX + name: tensor.cpu().to_dense().contiguous().clone() for name, tensor in tensors}
    )


def serialize_run(weights: Mapping[str, Tensor], scores: CorpusScores, corpus: Corpus) -> bytes:
    arrays = {ITEM_LOSSES_PREFIX + name: scores.splits[name].unit_losses for name in ("val", "test")}
    character_losses = corpus.val.to_character_losses(scores.splits["val"].token_losses)
    arrays |= TokenLosses.from_split(corpus.val.units, character_losses).to_arrays()
    tensors = {WEIGHTS_PREFIX + name: tensor for name, tensor in weights.items()}
    return safetensors.torch.save(tensors | {name: torch.from_numpy(array) for name, array in arrays.items()})


def load_val_losses(content: bytes) -> Floats:
    """Return the loss on each unit of val, from a run's file."""
    return safetensors.torch.load(content)[ITEM_LOSSES_PREFIX + "val"].numpy()


def load_weights(content: bytes) -> dict[str, Tensor]:
    """Return the weights in either kind of file."""
    tensors = safetensors.torch.load(content).items()
    return {
        name.removeprefix(WEIGHTS_PREFIX): tensor
        for name, tensor in tensors
        if name.startswith(WEIGHTS_PREFIX)
    }


def restore_network(
    builder: ModelBuilder, seed: int, weights: Mapping[str, Tensor], device: str = "cpu"
) -> Network:
    """Build a new model and give it copies of `weights`."""
    network = builder.build(seed, device)
    network.load_weights(
        _keep_longer_buffers(network, weights, builder) if builder.is_lengthened else weights
    )
    return network


def _keep_longer_buffers(
    network: Network, weights: Mapping[str, Tensor], builder: ModelBuilder
) -> dict[str, Tensor]:
    """Return `weights` with the new model's own version of each buffer whose size follows `max_length`."""
    resized = {
        name: tensor
        for name, tensor in network.get_weights().items()
        if name in weights and tensor.shape != weights[name].shape
    }
    for name, _ in network.module.named_parameters():
        if name in resized:
            raise LengthError(f"its parameter {name} was learned for {builder.trained_length:,} positions")
    return {**weights, **resized}
