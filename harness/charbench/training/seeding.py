"""Seeding, saving and restoring the global random generators of Python, NumPy and torch."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_everything(seed: int, device: torch.device) -> None:
    if device.type == "cpu":
        # `torch.manual_seed` would format a stack trace for each unused backend, which takes milliseconds.
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def get_random_state(device: torch.device) -> dict[str, Any]:
    """Return the state of the three generators, and of `device`'s, as tensors and JSON values."""
    version, python_keys, next_gaussian = random.getstate()
    numpy_state: Any = np.random.get_state(legacy=False)
    numpy_state["state"]["key"] = numpy_state["state"]["key"].tolist()
    state = {"python": [version, list(python_keys), next_gaussian], "numpy": numpy_state}
    state["torch"] = torch.get_rng_state()
    if device.type != "cpu":
        state["device"] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(device: torch.device, state: Mapping[str, Any]) -> None:
    version, python_keys, next_gaussian = state["python"]
    random.setstate((version, tuple(python_keys), next_gaussian))
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"])
    if device.type != "cpu":
        torch.get_device_module(device).set_rng_state(state["device"], device)


@contextmanager
def preserve_rng_state(device: torch.device) -> Iterator[None]:
    """Restore the generators on exit, so that nothing drawn or seeded inside affects later draws."""
    state = get_random_state(device)
    try:
        yield
    finally:
        set_random_state(device, state)
