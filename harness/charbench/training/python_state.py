"""Inspecting the state that a model keeps outside its weights: attributes, closures and globals."""

import hashlib
import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from charbench.training.module_tensors import get_named_tensors
from charbench.training.torch_internals import MODULE_INTERNAL_ATTRIBUTES, get_gradient_hooks

_MAX_DEPTH = 8
_LIBRARIES = ("torch", "numpy", "builtins", "typing", "collections", "logging", "pluggy", "charbench")
_NUMERIC_TYPES = int | float | np.number | np.ndarray | Tensor
_RNG_TYPES = random.Random | np.random.Generator | np.random.RandomState | torch.Generator


def take_snapshot(module: nn.Module, optimizer: object) -> dict[str, object]:
    """Return a comparable summary of each value reachable from `module` or `optimizer`, keyed by path."""
    rng_states: dict[str, object] = {
        "random's state": random.getstate(),
        "numpy.random's state": repr(np.random.get_state()[1:3]),
    }
    return rng_states | summarize_reachable(module, optimizer)


def summarize_reachable(module: nn.Module, optimizer: object) -> dict[str, str]:
    """Return the snapshot without the global random generators."""
    return {path: _summarize_value(value) for path, value in _iter_reachable(module, optimizer)}


def collect_numeric_state(module: nn.Module, optimizer: object) -> list[str]:
    """Return summaries of the reachable numbers and arrays. Strings are omitted, as paths vary by machine."""
    return sorted(
        _summarize_value(value)
        for _, value in _iter_reachable(module, optimizer)
        if isinstance(value, _NUMERIC_TYPES)
    )


def hash_tensor(tensor: Tensor) -> str:
    content = tensor.detach().cpu().to_dense().resolve_conj().flatten().contiguous().view(torch.uint8)
    return f"{tensor.dtype} {tuple(tensor.shape)} {hashlib.sha256(content.numpy().data).hexdigest()}"


def _iter_reachable(module: nn.Module, optimizer: object) -> Iterator[tuple[str, Any]]:
    tensors = get_named_tensors(module)
    seen = {id(registered) for registered in (*tensors.values(), *module.modules())}
    for name, tensor in tensors.items():
        for hook in get_gradient_hooks(tensor):
            yield from _iter_leaves(f"a hook of {name}", hook, _MAX_DEPTH, seen)
    for path, layer in module.named_modules(prefix="self"):
        for name, value in vars(layer).items():
            if name not in MODULE_INTERNAL_ATTRIBUTES:
                yield from _iter_leaves(f"{path}.{name}", value, _MAX_DEPTH, seen)
        yield from _iter_leaves(type(layer).__name__, type(layer), _MAX_DEPTH, seen)
    yield from _iter_leaves("optimizer", optimizer, _MAX_DEPTH, seen)


def _iter_leaves(path: str, value: Any, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in seen:
        return
    is_leaf = value is None or isinstance(value, str | bytes | np.generic | _NUMERIC_TYPES | _RNG_TYPES)
    if is_leaf or type(value).__module__ == "itertools":
        yield path, value
    elif depth:
        seen.add(id(value))
        for name, member in _get_members(value).items():
            yield from _iter_leaves(f"{path}.{name}", member, depth - 1, seen)


def _summarize_value(value: Any) -> str:
    if isinstance(value, Tensor):
        return hash_tensor(value)
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.dtype.hasobject else hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, torch.Generator):
        return hash_tensor(value.get_state())
    if isinstance(value, random.Random):
        return repr(value.getstate())
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, np.random.RandomState):
        return repr(value.get_state())
    return repr(value)


def _get_members(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple | deque | set):
        return dict(enumerate(value))
    if isinstance(value, MethodType):
        return {"self": value.__self__, "function": value.__func__}
    if isinstance(value, partial):
        return {"function": value.func, **dict(enumerate(value.args)), **value.keywords}
    if isinstance(value, nn.Module):  # a module that the model uses without registering it
        return dict(vars(value))
    if _is_library_object(value):
        return {}
    if isinstance(value, FunctionType):
        return _get_function_members(value)
    members = {name: member for name, member in getattr(value, "__dict__", {}).items() if name[:2] != "__"}
    for slot in getattr(type(value), "__slots__", ()):
        members[slot] = getattr(value, slot, None)
    if isinstance(value, ModuleType):  # a helper module's globals, except the modules that it imports
        return {name: member for name, member in members.items() if not isinstance(member, ModuleType)}
    if isinstance(value, type):
        return members | {f"base {base.__name__}": base for base in value.__bases__}
    return members


def _get_function_members(function: FunctionType) -> dict[Any, Any]:
    """Return the globals and closure variables that `function` uses, its defaults and its attributes."""
    global_values = function.__globals__
    members: dict[Any, Any] = {
        name: global_values[name] for name in _iter_code_names(function.__code__) if name in global_values
    }
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the cell is empty
            members[name] = cell.cell_contents
    members |= dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
    return members | vars(function)


def _iter_code_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` uses, including those in nested code objects."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_code_names(constant)


def _is_library_object(value: Any) -> bool:
    if isinstance(value, ModuleType):
        package = value.__name__.partition(".")[0]
        return package in _LIBRARIES or package in sys.stdlib_module_names
    owner = value if isinstance(value, type | FunctionType) else type(value)
    return str(owner.__module__).partition(".")[0] in _LIBRARIES
