"""Controlling the process-wide torch settings with which a plugin could gain an unfair advantage."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


def _list_precision_backends() -> list[Any]:
    backends: Any = torch.backends
    libraries = backends.cudnn, backends.mkldnn
    by_operator = [getattr(library, operator) for library in libraries for operator in ("conv", "rnn")]
    return [backends.cuda.matmul, backends.mkldnn.matmul, *by_operator]


def use_full_precision() -> None:
    """Disable reduced-precision float32 arithmetic, so that all models and devices are comparable."""
    torch.set_float32_matmul_precision("highest")
    # This and the call above are legacy settings, which must agree with `fp32_precision`.
    torch.backends.cudnn.allow_tf32 = False
    for backend in _list_precision_backends():
        backend.fp32_precision = "ieee"


@contextmanager
def preserve_global_settings() -> Iterator[None]:
    """Undo changes to the thread count and precision, as a model factory is also called during training."""
    threads = torch.get_num_threads()
    precisions = [backend.fp32_precision for backend in _list_precision_backends()]
    try:
        yield
    finally:
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        if [backend.fp32_precision for backend in _list_precision_backends()] != precisions:
            use_full_precision()
