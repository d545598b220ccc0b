"""Parsing and validating the return value of a model's `forward`."""

import re
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from charbench.errors import ModelError

_LOSS_NAME = re.compile("loss|penalty", re.IGNORECASE)
_AUX_LOSS_COEFFICIENTS = ("router_aux_loss_coef", "aux_loss_coef")


def parse_output(
    output: Any, expected_shape: tuple[int, ...], module: nn.Module
) -> tuple[Tensor, Tensor | None]:
    """Return the logits in `module`'s `output`, and the penalty if any. Raise if either is malformed."""
    logits, penalty = _unpack_output(output, module)
    if not isinstance(logits, Tensor):
        raise ModelError(
            f"forward returns a {type(logits).__name__}; return a tensor of logits, (logits, penalty), "
            "or an object with the attribute `logits`"
        )
    if penalty is not None and not (isinstance(penalty, Tensor) and penalty.dim() == 0):
        raise ModelError(
            "forward returns a pair whose second part is not a scalar penalty; return no recurrent state here"
        )
    if logits.shape != expected_shape:
        raise ModelError(_describe_shape_error(tuple(logits.shape), expected_shape))
    if not logits.is_floating_point():
        raise ModelError(
            f"wrong dtype: the logits are {logits.dtype}; return floating-point scores, not chosen tokens"
        )
    return logits, penalty


def _unpack_output(output: Any, module: nn.Module) -> tuple[Any, Any]:
    if isinstance(output, Tensor):
        return output, None
    if isinstance(output, Mapping) and "logits" in output:
        return output["logits"], _read_aux_loss(output, output, module)
    if isinstance(output, tuple) and len(output) in (1, 2) and not hasattr(output, "aux_loss"):
        return output[0], output[1] if len(output) == 2 else None
    if hasattr(output, "logits"):
        members = {name: getattr(output, name) for name in dir(output) if _LOSS_NAME.search(name)}
        return output.logits, _read_aux_loss(output, members, module)
    return output, None


def _read_aux_loss(output: Any, members: Mapping[Any, Any], module: nn.Module) -> Tensor | None:
    aux_loss = members.get("aux_loss")
    if aux_loss is None or isinstance(aux_loss, int | float):  # a constant has no gradient
        _reject_other_losses(members)
        return None
    if not isinstance(aux_loss, Tensor) or aux_loss.numel() != 1:
        raise ModelError(
            "forward returns an aux_loss that is not a scalar tensor; return its mean or its sum"
        )
    return aux_loss.reshape(()) * _get_aux_loss_coefficient(output, module)


def _reject_other_losses(members: Mapping[Any, Any]) -> None:
    for name, value in members.items():
        if isinstance(value, Tensor) and value.requires_grad and _LOSS_NAME.search(str(name)):
            raise ModelError(
                f"forward returns {name!r}, which training would ignore; return the sum of all extra loss "
                f"terms as 'aux_loss', or detach {name!r} if it is only for logging"
            )


def _get_aux_loss_coefficient(output: Any, module: nn.Module) -> float:
    """A `transformers` model returns its aux_loss unweighted, and weights it only in its own loss."""
    if not any(base.__module__.startswith("transformers.") for base in type(output).__mro__):
        return 1.0
    coefficients = (
        getattr(layer, name, None) for layer in module.modules() for name in _AUX_LOSS_COEFFICIENTS
    )
    return next((value for value in coefficients if value is not None), 1.0)


def _describe_shape_error(actual: tuple[int, ...], expected: tuple[int, ...]) -> str:
    row_count, vocab_size = expected[0], expected[-1]
    expects_every_position = len(expected) == 3 and expected[1] > 1
    if expects_every_position and actual in ((row_count, 1, vocab_size), (row_count, vocab_size)):
        return (
            f"it returns only its last position: the logits are {actual}, but a sequence model must give "
            f"{expected}. Apply the last layer to every position; nanoGPT does so only when it is given "
            'targets. A model that predicts once from a fixed context has kind="window"'
        )
    return (
        f"wrong shape: the logits are {actual}, but must be {expected}; check the model's kind, the last "
        "layer's size (vocab_size includes the boundary) and any squeeze() with no axis"
    )
