"""Querying the devices that torch supports: any GPU, or a device that a backend package adds."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from charbench import machine
from charbench.errors import InputError
from charbench.training import torch_internals

_BFLOAT16_FLAGS = {"avx512_bf16", "amx_bf16", "bf16"}


def _get_device_module(device: str) -> Any:
    """Return the module of `device`, such as `torch.cuda`. Others have only some of its functions."""
    return torch.get_device_module(device)


def list_indexes(device: str) -> list[int]:
    """Return the indexes that a run may use: the one in `device`, or all named like device 0."""
    if device == "cpu":
        return []
    try:
        module = _get_device_module(device)
    except RuntimeError:
        raise InputError(f"unknown device {device!r}. Choose from: cpu, cuda, cuda:N, mps, xpu") from None
    device_count, requested_index = (
        module.device_count() if module.is_available() else 0,
        torch.device(device).index,
    )
    if (requested_index or 0) >= device_count:
        available = f"only {device_count}" if device_count else "no such device"
        raise InputError(f"device {device} is not available: torch {torch.__version__} finds {available}")
    if requested_index is not None:
        return [requested_index]
    return [index for index in range(device_count) if _get_name_at(device, index) == _get_name_at(device, 0)]


def get_name(device: str) -> str | None:
    """Return the accelerator's product name, or None for the CPU."""
    return None if device == "cpu" else _get_name_at(device, list_indexes(device)[0])


def _get_name_at(device: str, index: int) -> str:
    module, device_type = _get_device_module(device), torch.device(device).type
    if hasattr(module, "get_device_name"):
        return module.get_device_name(index)
    return "Apple GPU" if device_type == "mps" else device_type


def select_device(device: str, index: int) -> None:
    """Make `index` the current device, which a device string without an index refers to."""
    if hasattr(module := _get_device_module(device), "set_device"):
        module.set_device(index)


def has_bfloat16(device: str) -> bool:
    """Return True if `device` supports bfloat16 natively. Emulation would be slower than float32."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(torch.device(device).index or 0)[0] >= 8
    has_instructions = not _BFLOAT16_FLAGS.isdisjoint(machine.get_cpu_info()[1].split())
    return device == "cpu" and has_instructions and torch_internals.has_onednn_bfloat16()


def reset_peak_memory(device: str) -> None:
    if device == "cpu":
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5", encoding="ascii")
    elif hasattr(module := _get_device_module(device), "max_memory_reserved"):
        module.empty_cache()
        module.reset_peak_memory_stats()


def get_peak_memory(device: str) -> int | None:
    """Return the peak memory in bytes, or None if it is unavailable.

    On the CPU it is that of the process. On an accelerator it is all that torch reserves, including captured
    graphs.
    """
    if device != "cpu":
        module = _get_device_module(device)
        return module.max_memory_reserved() if hasattr(module, "max_memory_reserved") else None
    # Only on Linux can the peak be reset, and only there does the compiler run in a separate process.
    return None if sys.platform != "linux" and torch_internals.has_compiled() else machine.get_peak_memory()
