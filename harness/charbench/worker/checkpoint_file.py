"""The format of a checkpoint: a safetensors file of nested tensors and JSON values, with a checksum."""

import json
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from charbench.atomic_files import replace_atomic

_TENSOR_KEY = "$tensor"  # in the JSON, an object with only this key stands for the tensor that it names


def write_checkpoint(path: Path, state: Mapping[str, Any]) -> Callable[[], None]:
    """Write `state` to a temporary file, without copying its tensors in memory.

    Return the function that flushes that file and moves it to `path`, which mostly waits for the disk.
    """
    tensors: dict[str, Tensor] = {}
    addresses = set()

    def add_tensor(tensor: Tensor) -> dict[str, str]:
        tensor = tensor.detach().cpu().to_dense().contiguous()
        address = tensor.untyped_storage().data_ptr()
        name = str(len(tensors))
        tensors[name] = tensor.clone() if address in addresses else tensor  # safetensors refuses sharing
        addresses.add(address)
        return {_TENSOR_KEY: name}

    document = json.dumps(state, default=add_tensor)
    metadata = {"state": document, "checksum": _compute_checksum(document, tensors)}
    with ExitStack() as stack:
        safetensors.torch.save_file(tensors, stack.enter_context(replace_atomic(path)), metadata)
        return stack.pop_all().close


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return the state at `path`, with its tensors on the CPU. Raise `ValueError` if the file is damaged."""
    try:
        with safe_open(path, "pt") as file:
            metadata, tensors = file.metadata() or {}, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, RuntimeError) as error:
        raise ValueError(str(error)) from None
    document = metadata.get("state", "")
    if metadata.get("checksum") != _compute_checksum(document, tensors):
        raise ValueError("its checksum is wrong")
    return json.loads(
        document, object_hook=lambda value: tensors[value[_TENSOR_KEY]] if _TENSOR_KEY in value else value
    )


def _compute_checksum(document: str, tensors: Mapping[str, Tensor]) -> str:
    """Return a CRC-32, as a cryptographic digest would take longer than writing the file."""
    checksum = zlib.crc32(document.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {tensor.shape}".encode(), checksum)
        checksum = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
