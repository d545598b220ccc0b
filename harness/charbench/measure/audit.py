"""Verifying a run's losses against a reference computation.

Losses are computed in large padded batches. The audit predicts a sample of the same tokens again, each in a
single-row batch that holds only its prefix. The results differ if the model depends on later tokens, on other
rows, or on state that is not stored with its weights.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from charbench.data.arrays import Floats
from charbench.data.corpus import Corpus, DatasetSplit
from charbench.errors import LengthError, ModelError, format_error
from charbench.measure.scoring import compute_token_losses, iter_scoring_chunks, to_log_probabilities
from charbench.schema.record import TokenLossSample
from charbench.training.network import Network
from charbench.training.torch_internals import promote_to_float32

_TOLERANCE = 1e-3  # absolute (nats) and relative; matrix products of other shapes round differently
_REPRODUCED_TOKENS, _MAX_UTF8_BYTES = 512, 4

FUTURE_DEPENDENCE = (
    "it sees the future: a prediction changes with the tokens after it, or with their number; pad "
    "convolutions on the left alone, mask attention causally, and normalise each position by itself"
)
BATCH_DEPENDENCE = (
    "in eval mode, a prediction depends on the other rows of the batch; look for batch statistics in "
    "place of running ones, a missing batch_first=True, or a softmax or view over the wrong axis"
)


@torch.no_grad()
def verify_loss_samples(network: Network, corpus: Corpus, samples: Sequence[TokenLossSample]) -> None:
    """Raise `ModelError` with the likely cause if a sample's loss cannot be reproduced from its prefix."""
    network.module.eval()
    tolerance = None
    for sample in samples:
        split = corpus.splits[sample.split]
        reference_loss = _compute_reference_loss(network, split, sample.index)
        if _is_close(reference_loss, sample.loss, _TOLERANCE):
            continue
        tolerance = tolerance or measure_tolerance(
            network, _build_reference_input(network, split, sample.index)
        )
        if not _is_close(reference_loss, sample.loss, tolerance):
            cause = _diagnose_mismatch(network, split, sample, reference_loss, tolerance)
            raise ModelError(f"{cause}. {_describe_mismatch(corpus, sample, reference_loss)}")


def reproduces_unit_losses(network: Network, split: DatasetSplit, unit_losses: Floats) -> bool:
    """Return True if `network` gives the first units of `split` their `unit_losses`."""
    units = split.units
    # A character has at most four tokens, and one in most data.
    max_tokens_per_character = 1 if len(split.tokens) == units.lengths.sum() else _MAX_UTF8_BYTES
    chunk = next(split.iter_chunks(_REPRODUCED_TOKENS + max_tokens_per_character * int(units.lengths[0])))
    losses = chunk.to_character_losses(compute_token_losses(network, chunk))
    # The chunk may end within its last character.
    count = max(1, int(np.searchsorted(units.starts + units.lengths, len(losses))))
    end = units.starts[count - 1] + units.lengths[count - 1]
    errors = np.abs(np.add.reduceat(losses[:end], units.starts[:count]) - unit_losses[:count])
    with torch.no_grad():
        tolerance = measure_tolerance(network, _build_reference_input(network, split, 0))
    return bool((errors <= tolerance * units.lengths[:count]).all())


@torch.no_grad()
def require_window_length(network: Network) -> None:
    """Raise `LengthError` if `network` fails on an input as long as its window."""
    try:
        network.compute_logits(network.to_tensor(np.zeros((1, network.window.length))))
    except (AssertionError, IndexError, ModelError, RuntimeError, ValueError) as error:
        raise LengthError(f"it fails on {network.window.length:,} tokens: {format_error(error)}") from None


def _build_reference_input(network: Network, split: DatasetSplit, index: int) -> Tensor:
    prefix = split.get_prefix(index)
    positions = network.window.count_visible(len(prefix))
    return network.to_tensor(network.layout.build_next_token_inputs(prefix[None], positions))


def _compute_reference_loss(network: Network, split: DatasetSplit, index: int) -> float:
    try:
        logits = network.compute_logits(_build_reference_input(network, split, index))
    except (ValueError, RuntimeError, IndexError) as error:
        raise ModelError(
            f"it fails on a batch of one row ({format_error(error)}); "
            "look for batch statistics in eval mode, or a squeeze() with no axis"
        ) from error
    last = logits.reshape(-1, network.vocab_size)[-1]
    return -to_log_probabilities(last)[int(split.tokens[index])].item()


def _is_close(first: float, second: float, tolerance: float) -> bool:
    return first == second or abs(first - second) <= tolerance * (1 + min(abs(first), abs(second)))


def find_differences(first: Tensor, second: Tensor, tolerance: float = _TOLERANCE) -> Tensor:
    """Return, for each prediction, whether its two rows of logits differ.

    The tolerance is relative to each log-probability, so that one huge logit masks no other difference.
    """
    first, second = to_log_probabilities(first), to_log_probabilities(second)
    return ~torch.isclose(first, second, tolerance, tolerance, equal_nan=True).all(-1)


def has_logit_mismatch(first: Tensor, second: Tensor) -> bool:
    return bool(find_differences(first, second).any())


def compute_in_float32(network: Network, tokens: Tensor) -> AbstractContextManager[object]:
    """Return a context in which `network` does not round to half precision, which hides small faults."""
    return promote_to_float32() if measure_tolerance(network, tokens) > _TOLERANCE else nullcontext()


class _PrecisionProbeMode(TorchFunctionMode):
    epsilon = 0.0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.is_floating_point():
            self.epsilon = max(self.epsilon, torch.finfo(result.dtype).eps)
        return result


def measure_tolerance(network: Network, tokens: Tensor) -> float:
    """Return the tolerance for a loss's rounding error, which is larger for a half-precision `network`."""
    with _PrecisionProbeMode() as probe:
        network.compute_logits(tokens)
    return max(_TOLERANCE, 8 * probe.epsilon)


def _diagnose_mismatch(
    network: Network, split: DatasetSplit, sample: TokenLossSample, reference_loss: float, tolerance: float
) -> str:
    # One token may agree by chance, so a whole chunk is scored twice.
    first_chunk = next(split.iter_chunks(4096))
    if not np.allclose(
        compute_token_losses(network, first_chunk),
        compute_token_losses(network, first_chunk),
        tolerance,
        tolerance,
    ):
        return (
            "in eval mode, predictions differ between calls on the same input; pass training=self.training "
            "to dropout, update running statistics only in training, and keep no state between calls"
        )
    chunk, index = _locate_chunk(network, split, sample.index)
    if not _is_close(compute_token_losses(network, chunk)[index], sample.loss, tolerance):
        return (
            "a new module with the stored weights does not predict what the trained one did; keep all that "
            "training or `fit` changes in parameters or buffers, and change nothing in eval mode"
        )
    if _depends_on_later_positions(network, chunk, index, reference_loss, tolerance):
        return FUTURE_DEPENDENCE
    return BATCH_DEPENDENCE


def _locate_chunk(network: Network, split: DatasetSplit, index: int) -> tuple[DatasetSplit, int]:
    """Return the scoring chunk that contains the token at `index`, and the token's index in that chunk."""
    for chunk in iter_scoring_chunks(network, split):
        if index < len(chunk.tokens):
            break
        index -= len(chunk.tokens)
    return chunk, index


def _depends_on_later_positions(
    network: Network, split: DatasetSplit, index: int, reference_loss: float, tolerance: float
) -> bool:
    if not network.layout.predicts_every_position:
        return False
    sequences = split.make_sequences(network.window)
    position, target = (
        network.window.count_visible(len(split.get_prefix(index))) - 1,
        int(split.tokens[index]),
    )
    sequence_index = np.searchsorted(sequences.starts, [index - position])
    for length in (int(sequences.lengths[sequence_index[0]]), int(sequences.lengths.max())):
        logits = network.compute_logits(network.to_tensor(sequences.gather_padded(sequence_index, length)[0]))
        if not _is_close(
            -to_log_probabilities(logits)[0, position, target].item(), reference_loss, tolerance
        ):
            return True
    return False


def _describe_mismatch(corpus: Corpus, sample: TokenLossSample, reference_loss: float) -> str:
    split = corpus.splits[sample.split]
    prefix = corpus.tokenizer.decode(split.get_prefix(sample.index)[-21:])
    target = split.tokens[sample.index : sample.index + 1]
    target_text = repr(corpus.tokenizer.decode(target)) if target[0] else "the end"
    truncated_prefix = prefix if len(prefix) <= 20 else "..." + prefix[-20:]
    return (
        f"In {sample.split}, {target_text} after {truncated_prefix!r} was scored at {sample.loss:.4f} nats, "
        f"but gets {reference_loss:.4f} from its prefix alone"
    )
