"""Reading, replacing and restoring the parameters and buffers of an `nn.Module`."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


def get_trainable_parameters(module: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def count_trainable_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in get_trainable_parameters(module).values())


def get_named_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters and buffers by name, with tied tensors listed once."""
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def set_tensor(module: nn.Module, name: str, tensor: Tensor) -> None:
    """Replace the parameter or buffer that `get_named_tensors` lists as `name`."""
    path, _, leaf = name.rpartition(".")
    setattr(module.get_submodule(path), leaf, tensor)


@contextmanager
def preserve_tensors(module: nn.Module) -> Iterator[None]:
    """On exit, undo all in-place changes to the parameters and buffers of `module`."""
    saved = [(tensor.detach(), tensor.detach().clone()) for tensor in get_named_tensors(module).values()]
    try:
        yield
    finally:
        for tensor, value in saved:
            tensor.copy_(value)


def escape_name(name: str) -> str:
    """Return a tensor's dotted name in a form that can name a buffer, and is no attribute of `nn.Module`."""
    return "/" + name.replace(".", "/")


def unescape_name(buffer_name: str) -> str:
    return buffer_name.removeprefix("/").replace("/", ".")
