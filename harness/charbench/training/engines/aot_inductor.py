"""The compiled engine for CPUs: a whole step is traced, and built into one library by AOTInductor."""

import torch
from torch import Tensor

from charbench import machine
from charbench.data.layouts import Bucket
from charbench.errors import BuildError, format_error
from charbench.training import torch_internals
from charbench.training.engines import build_cache
from charbench.training.engines.interface import select_built_buckets
from charbench.training.engines.rewrites import RewriteMode
from charbench.training.engines.trace_cache import CompiledLibrary, TraceCache
from charbench.training.engines.tracing import trace_step
from charbench.training.module_tensors import get_named_tensors
from charbench.training.step import Gradients, StepArguments, StepFunction, TrainingStep

# Costs are in units of operator calls. A build is reused by every seed, trial and later command.
_BREAK_EVEN_STEPS_PER_CALL = 400  # compiling one traced call costs as much as this many eager calls
_EMPTY_BUILD_CALLS = 400  # the fixed cost of a build, in traced calls
_LARGE_GRAPH_CALLS = 600  # above this, build time is superlinear in the number of calls
_ENTRIES_PER_CALL = 2000  # fusing the work on this many weights or logits saves as much as one call does


class AOTInductorEngine:
    """Compiles a step to a shared library with AOTInductor. Implements `Engine`."""

    name = "compiled"

    def supports_device(self, device: torch.device) -> bool:
        return device.type == "cpu"

    def is_worthwhile(self, step: TrainingStep, buckets: list[Bucket], planned_steps: float) -> bool:
        """Compare the saving, which grows with eager calls, and the cost, which grows with traced calls."""
        replica = step.build_replica()
        example = replica.make_example_inputs(max(buckets, key=lambda bucket: bucket.token_count))
        eager_calls = torch_internals.count_operator_calls(replica, *example)
        with RewriteMode():
            traced_calls = torch_internals.count_operator_calls(replica, *example)
        saving = eager_calls + (step.network.count_parameters() + step.logit_count) / _ENTRIES_PER_CALL
        build_cost = _EMPTY_BUILD_CALLS + traced_calls * max(1, traced_calls / _LARGE_GRAPH_CALLS) ** 2
        build_count = len(select_built_buckets(buckets))
        return planned_steps * saving >= _BREAK_EVEN_STEPS_PER_CALL * build_cost * build_count

    def find_unsupported_reason(self, step: TrainingStep) -> str | None:
        if step.recipe.has_micro_batches:
            return "a build would hold a copy of the step for each micro-batch"
        return (
            None if machine.get_compiler_version() else "no C++ compiler was found (install g++, or set CXX)"
        )

    def try_step(self, step: TrainingStep, example: StepArguments) -> None:
        trace_step(step, example)

    def build_steps(
        self, step: TrainingStep, examples: list[StepArguments], trace_cache: TraceCache | None
    ) -> list[StepFunction]:
        state = [tensor.detach() for tensor in get_named_tensors(step).values()]
        libraries, missing, threads = [], [], torch.get_num_threads()
        for example in examples:
            library = trace_cache.get(example) if trace_cache else None
            if library is None or not build_cache.is_build_intact(library.directory):
                traced, arguments = trace_step(step, example), (*example, *state)
                library = CompiledLibrary(
                    build_cache.compute_build_key(traced.graph, arguments, threads), traced.gradient_names
                )
                if not build_cache.is_build_intact(library.directory):
                    missing.append(build_cache.BuildRequest(traced, arguments, threads, library.directory))
                if trace_cache:
                    trace_cache.put(example, library)
            libraries.append(library)
        if missing:
            build_cache.build_in_subprocess(missing)
        return [_load_step(library, state) for library in libraries]


def _load_step(library: CompiledLibrary, state: list[Tensor]) -> StepFunction:
    try:
        run_library = torch_internals.load_library(library.directory / "step.so")
    except RuntimeError as error:
        raise BuildError(format_error(error)) from None
    names = library.gradient_names

    def run_compiled_step(inputs: Tensor, targets: Tensor, rates: Tensor) -> Gradients:
        return dict(zip(names, run_library([inputs, targets, rates, *state]), strict=True))

    return run_compiled_step
