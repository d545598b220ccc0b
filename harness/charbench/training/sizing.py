"""Computing a model's size without allocating it, and finding the width that gives a target size."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import nn

from charbench import limits
from charbench.errors import InputError, ModelError, format_error
from charbench.training.model_builder import ModelBuilder
from charbench.training.module_tensors import count_trainable_parameters, get_named_tensors

_MAX_WIDTH = 2**20
_MAX_WIDTH_GAP = 256  # the maximum distance between a factory's valid widths


def check_size_limit(builder: ModelBuilder) -> None:
    size = sum(tensor.numel() for tensor in get_named_tensors(_build_meta_module(builder)).values())
    if size > limits.MAX_MODEL_SIZE:
        raise _make_size_error(builder, f"{size:,}")


def _build_meta_module(builder: ModelBuilder) -> nn.Module:
    try:
        with torch.device("meta"):
            return builder.create_module()
    except (RuntimeError, TypeError) as error:
        if "overflow" in str(error).lower():
            raise _make_size_error(builder, "over 10^18") from None
        return builder.create_module()  # the factory needs its tensors' values


def _make_size_error(builder: ModelBuilder, size: str) -> InputError:
    return InputError(
        f"with {builder.vocab_size:,} tokens it would have {size} parameters, "
        f"and the limit is {limits.MAX_MODEL_SIZE:,}"
    )


def find_nearest_width(builder: ModelBuilder, target: int) -> int:
    """Return the value of the model's width option whose parameter count is nearest to `target`.

    A width is skipped if the factory or `forward` raises any exception for it, as few models validate that
    the head count divides the width: most fail later.
    """
    prober = _WidthProber(builder)
    high = 1
    while prober.find_size_from(high) < target and high < _MAX_WIDTH:
        high *= 2
    first_large_enough = 1 + bisect_left(range(1, high), target, key=prober.find_size_from)
    below = prober.find_first_runnable(
        reversed(range(max(1, first_large_enough - _MAX_WIDTH_GAP), first_large_enough))
    )
    above = prober.find_first_runnable(range(first_large_enough, first_large_enough + _MAX_WIDTH_GAP))
    if below is None and above is None:
        raise prober.make_error()
    return min(filter(None, (below, above)), key=lambda width: abs(prober.find_size_from(width) - target))


class _WidthProber:
    """Builds a model at different widths, and caches the parameter counts."""

    def __init__(self, builder: ModelBuilder) -> None:
        self._builder, self._option = builder, str(builder.plugin.width)
        self._sizes: dict[int, int | None] = {}
        self._last_error: tuple[int, Exception] | None = None

    def find_size_from(self, min_width: int) -> int:
        """Return the parameter count at the first width of at least `min_width` that can be built."""
        for width in range(min_width, min_width + _MAX_WIDTH_GAP):
            if (size := self._count_parameters(width)) is not None:
                return size
        raise self.make_error()

    def find_first_runnable(self, widths: Iterable[int]) -> int | None:
        for width in widths:
            size = self._count_parameters(width)
            # A model above the size limit is not allocated here. It is rejected later, if it is the nearest.
            if size is not None and (size > limits.MAX_MODEL_SIZE or self._is_runnable(width)):
                return width
        return None

    def make_error(self) -> Exception:
        assert self._last_error
        width, error = self._last_error
        if isinstance(error, ValueError):  # a factory raises this for invalid options
            return error
        failure = ModelError(f"no {self._option} works; {self._option}={width} gives {format_error(error)}")
        failure.__cause__ = error
        return failure

    def _make_builder(self, width: int) -> ModelBuilder:
        return replace(self._builder, options={**self._builder.options, self._option: width})

    def _count_parameters(self, width: int) -> int | None:
        if width not in self._sizes:
            try:
                self._sizes[width] = count_trainable_parameters(_build_meta_module(self._make_builder(width)))
            except Exception as error:
                self._sizes[width], self._last_error = None, (width, error)
        return self._sizes[width]

    def _is_runnable(self, width: int) -> bool:
        builder = self._make_builder(width)
        try:
            builder.run_dummy_forward(builder.create_module().eval())
        except Exception as error:
            self._last_error = width, error
            return False
        return True
