"""Every private or experimental name of torch that charbench uses. A test keeps them all in this file.

Training and scoring need `foreach`, `flatten_tree` and the dispatch modes. The rest serves only the compiled
engine, which falls back to the eager one if a torch release has moved a name.
"""

import functools
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
lazy from torch._inductor import cpp_builder, ir, lowering, mkldnn_ir
lazy from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
lazy from torch._inductor.runtime.cache_dir_utils import cache_dir
lazy from torch.fx.experimental.proxy_tensor import make_fx
lazy from torch.utils._python_dispatch import TorchDispatchMode
lazy from torch.utils._pytree import tree_flatten

MODULE_INTERNAL_ATTRIBUTES = ("_modules", "_parameters", "_buffers", "_flat_weights", "_flat_weight_refs")
"""The attributes in which a module keeps its layers and tensors."""

COMPILER_OPTIONS = {
    "cpp.use_decompose_tanh": True,
    "cpp.enable_floating_point_contract_flag": "fast",  # fused multiply-add
    "cpp.use_two_step_variance_threshold": 2**16,  # two passes are quicker than Welford's divisions
    # Torch's test builds of vector code take 9 s, and the real build would fail in the same way.
    "cpp.vec_isa_ok": True,
    "aot_inductor.enable_line_tables": False,
    "size_asserts": False,  # a shape cannot change, and each check makes the build longer
    "alignment_asserts": False,
    "fallback_random": True,  # draw what an eager step draws, so that the two can be compared
}

EMBEDDING_BAG, GROUPED_PRODUCT = "_embedding_bag", "_grouped_mm"
"""The names in `torch.ops.aten` of two operators whose FLOPs torch does not count."""


class _Foreach:
    """`foreach.mul_(tensors, 2)` applies one of torch's multi-tensor operators to each tensor in a list.

    An argument that is a list has one entry for each tensor.
    """

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return getattr(torch, f"_foreach_{method}")


foreach = _Foreach()


def has_onednn_bfloat16() -> bool:
    """Return True if oneDNN has bfloat16 kernels for this CPU. Without them, torch uses very slow loops."""
    try:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    except AttributeError, RuntimeError:
        return False


def preload_modules() -> None:
    """Import the modules that torch loads on the first trace or FLOP count, which takes seconds."""
    for name in ("torch._dynamo", "torch._inductor.decomposition", "torch.fx.experimental.proxy_tensor"):
        with suppress(ImportError):
            import_module(name)


@dataclass(frozen=True)
class OperatorCall:
    """One finished call of an ATen or custom operator, below autograd and autocast."""

    name: str  # as `get_operator_name` gives it
    tags: Sequence[torch.Tag]
    arguments: dict[str, Any]  # those that were passed, by their names in the operator's schema
    result: Any


def get_operator_name(operator: Any) -> str:
    """Return the name without overload or outer underscores, so that `add_` is `add`."""
    return operator.__name__.partition(".")[0].strip("_")


def _intercept_operators(handler: Callable[[Any, Any, Any], Any]) -> AbstractContextManager[Any]:
    class Interceptor(TorchDispatchMode):
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return "torch._dynamo" in sys.modules  # else skipping would import it, which takes seconds

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handler(func, args, kwargs or {})

    return Interceptor()  # type: ignore[no-untyped-call]


def observe_operators(observer: Callable[[OperatorCall], None]) -> AbstractContextManager[Any]:
    """Return a context in which `observer` is called after every operator call."""

    def run_and_report(operator: Any, args: Any, kwargs: Any) -> Any:
        result = operator(*args, **kwargs)
        names = (argument.name for argument in operator._schema.arguments)
        arguments = dict(zip(names, args, strict=False)) | kwargs
        observer(OperatorCall(get_operator_name(operator), operator.tags, arguments, result))
        return result

    return _intercept_operators(run_and_report)


def promote_to_float32() -> AbstractContextManager[Any]:
    """Return a context in which all half-precision arithmetic, autocast included, is done in float32."""
    half_dtypes = (torch.bfloat16, torch.float16)

    def promote(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.float() if value.dtype in half_dtypes else value
        return torch.float32 if isinstance(value, torch.dtype) and value in half_dtypes else value

    def run_promoted(operator: Any, args: Any, kwargs: Any) -> Any:
        if operator.is_view or operator._schema.is_mutable:  # a copy would break the aliasing
            return operator(*args, **kwargs)
        leaves, unflatten = flatten_tree((args, kwargs))
        args, kwargs = unflatten(list(map(promote, leaves)))
        return operator(*args, **kwargs)

    return _intercept_operators(run_promoted)


def count_operator_calls(function: Callable[..., object], *arguments: Tensor) -> int:
    names = []
    with observe_operators(lambda call: names.append(call.name)):
        function(*arguments)
    return len(names)


def wrap_flop_formula(formula: Callable[..., int]) -> Callable[..., int]:
    """Return `formula`, marked so that torch's FLOP counter passes it tensors instead of shapes."""
    marked = functools.partial(formula)
    marked._get_raw = True  # type: ignore[attr-defined]
    return marked


def flatten_tree(structure: Any) -> tuple[list[Any], Callable[[list[Any]], Any]]:
    """Return the leaves of nested lists, tuples and dicts, and a function that rebuilds the structure."""
    leaves, tree_spec = tree_flatten(structure)
    return leaves, tree_spec.unflatten


def get_gradient_hooks(tensor: Tensor) -> list[Callable[..., Any]]:
    return list((tensor._backward_hooks or {}).values())


def trace_graph(
    function: Callable[..., Any], arguments: Sequence[Tensor], decompositions: dict[Any, Callable[..., Any]]
) -> GraphModule:
    """Trace `function` on fake tensors, so that a data-dependent branch raises instead of being frozen."""
    return make_fx(function, decompositions, tracing_mode="fake", _allow_non_fake_inputs=True)(*arguments)


def emit_onednn_matmul(call: Callable[..., Node], left: object, right: object) -> Node:
    """Return a node that computes `left @ right.T` with oneDNN. `call` adds a node to the graph."""
    return call(torch.ops.mkldnn._linear_pointwise.default, left, right, None, "none", [], "")


def _register_onednn_lowering() -> None:
    """Replace Inductor's lowering of the oneDNN product, which needs a constant weight and reorders it."""

    def lower_matmul(left: Any, right: Any, *_: object) -> Any:
        kernel = mkldnn_ir.LinearUnary
        left, right = kernel.require_contiguous(kernel.realize_input(left)), kernel.realize_input(right)
        layout = ir.FixedLayout(
            left.get_device(), left.get_dtype(), [left.get_size()[0], right.get_size()[0]]
        )
        call = kernel(layout, [left, kernel.require_stride1(right)], [None, "none", [-1], ""])
        return ir.TensorBox.create(mkldnn_ir._create_output_node(call))

    lowering.lowerings[torch.ops.mkldnn._linear_pointwise.default] = lower_matmul


def _disable_input_checks() -> None:
    """Omit the input checks, which are a third of the C++ and run only if an environment variable is set."""

    def emit_no_checks(wrapper: Any) -> None:
        wrapper.prefix.splice_aot("#define __check_inputs_outputs(...)\n")
        wrapper.prefix.splice_aot("#define _check_aoti_runtime_check_inputs_env() false\n")

    CppWrapperCpu.generate_input_output_runtime_checks = emit_no_checks  # type: ignore[method-assign]


def _quote_command_paths(*directories: str | Path) -> None:
    """Quote `directories` in compiler commands, which torch builds as single strings with unquoted paths."""
    prefixes = "|".join(map(re.escape, sorted(map(str, directories), key=len, reverse=True)))

    def split_command(command: str) -> list[str]:
        return shlex.split(re.sub(rf"(?<= )({prefixes})", lambda path: shlex.quote(path[0]), command))

    cpp_builder.shlex = SimpleNamespace(**vars(shlex) | {"split": split_command})  # type: ignore[attr-defined,assignment]


def has_compiled() -> bool:
    return "torch._inductor.compile_fx" in sys.modules


def build_library(
    graph: GraphModule, arguments: tuple[Tensor, ...], threads: int, library: Path, precompile_headers: bool
) -> None:
    options = {
        **COMPILER_OPTIONS,
        "cpp.threads": threads,
        "aot_inductor.output_path": str(library),
        "aot_inductor.precompile_headers": precompile_headers,
    }
    _disable_input_checks()
    _quote_command_paths(library.parent, cache_dir(), tempfile.gettempdir())
    if torch.backends.mkldnn.is_available():
        _register_onednn_lowering()
    import_module("torch._inductor").aot_compile(graph, arguments, options=options)
    # Lists the operators with no C interface, for the loader.
    for path in library.parent.glob("*.wrapper.json"):
        path.rename(library.with_suffix(".json"))


def load_library(library: Path) -> Callable[[list[Tensor]], list[Tensor]]:
    return torch._C._aoti.AOTIModelContainerRunnerCpu(str(library), 1).run
