"""A digest of a model's behaviour, which detects whether a stored run is still valid for that model.

A hash of a plugin's code misses inputs such as environment variables and files that native code reads. So the
model is built and trained deterministically for a few steps, and all outputs are hashed.
"""

import numpy as np
import torch

from charbench.contract import OptimizerPlugin
from charbench.data.corpus import DatasetSplit
from charbench.hashing import hash_value
from charbench.training import python_state
from charbench.training.model_builder import ModelBuilder
from charbench.training.network import Network
from charbench.training.python_state import hash_tensor
from charbench.training.standard import create_standard_learner

_PROBE_TOKENS = 4096  # the size of the subset of train that the batches come from
_BATCH_SIZE = 32


def hash_behaviour(builder: ModelBuilder, optimizer: OptimizerPlugin | None, train: DatasetSplit) -> str:
    """Return the digest of a probe on the CPU with seed 0. `optimizer` is None for a count model."""
    subset = train.take_subset(_PROBE_TOKENS).drop_repeats()
    network = builder.build(0)
    observations = python_state.collect_numeric_state(network.module, optimizer and optimizer.update)
    observations += map(hash_tensor, network.get_weights().values())

    learner = create_standard_learner(network, subset, optimizer, batch_size=_BATCH_SIZE)
    observations += map(hash_tensor, learner.run_probe())

    batch = next(network.layout.iter_scoring_batches(subset, network.vocab_size, _BATCH_SIZE))
    network.module.eval()
    with torch.no_grad():
        observations.append(hash_tensor(network.compute_logits(network.to_tensor(batch.inputs))))
        if network.step_method:
            observations.append(_hash_first_step(network))
    observations += map(hash_tensor, network.get_weights().values())
    return hash_value(observations)[:24]


def _hash_first_step(network: Network) -> str:
    assert network.step_method
    result = network.step_method(network.to_tensor(np.zeros(2)), None)
    logits = result[0] if isinstance(result, tuple) else result  # `conformance` reports a malformed result
    return hash_tensor(logits) if isinstance(logits, torch.Tensor) else ""
