"""Selecting the engine for a step, and auditing a compiled one before it is used."""

import math
import traceback
from dataclasses import dataclass, replace

from charbench.data.layouts import Bucket
from charbench.errors import BuildError, format_error
from charbench.training import python_state
from charbench.training.engines.aot_inductor import AOTInductorEngine
from charbench.training.engines.audit import find_mismatch
from charbench.training.engines.cuda_graphs import CUDAGraphEngine
from charbench.training.engines.eager import EagerEngine, make_in_place_step
from charbench.training.engines.interface import Engine, select_built_buckets
from charbench.training.engines.trace_cache import TraceCache
from charbench.training.module_tensors import get_named_tensors
from charbench.training.step import StepFunction, TrainingStep
from charbench.training.timers import PhaseTimer

_EAGER_ENGINE: Engine = EagerEngine()
_COMPILED_ENGINES: tuple[Engine, ...] = (AOTInductorEngine(), CUDAGraphEngine())

_MIN_COMPILED_STEPS = 1500
_TYPICAL_LOGIT_COUNT = 2**17  # a step with more logits, as with a large alphabet, counts as several steps


@dataclass(frozen=True)
class EngineRequest:
    name: str  # auto | eager | compiled
    # `auto` depends only on this and the model, so that results are reproducible.
    planned_steps: float = math.inf
    trace_cache: TraceCache | None = None
    eager_reason: str | None = None  # why `name` is eager, if the user asked for another


@dataclass(frozen=True)
class PreparedEngine:
    name: str  # eager | compiled
    steps: list[StepFunction]  # by bucket
    note: str | None = None  # why it is not the requested engine
    has_transient_failure: bool = False  # True if the same request may compile on a retry

    def audit(self, step: TrainingStep, buckets: list[Bucket], rounds: int) -> str | None:
        """Return why the engine fails its audit with the current weights, or None."""
        mismatch = (
            None if self.name == _EAGER_ENGINE.name else find_mismatch(step, self.steps, buckets, rounds)
        )
        return f"its compiled step and a plain one disagree on {mismatch}" if mismatch else None


def prepare_engine(
    step: TrainingStep, buckets: list[Bucket], request: EngineRequest, timer: PhaseTimer
) -> PreparedEngine:
    """Build and audit the requested engine, or fall back to the eager one with a note."""
    try:
        engine, reason = _choose_engine(step.train(), buckets, request)
        if engine is _EAGER_ENGINE:
            return _prepare_eager(step, buckets, reason)
        prepared = PreparedEngine(engine.name, _build_steps(engine, step, buckets, request.trace_cache))
        timer.record_phase("build")
        # Two rounds, as a layer behind a gate that starts at zero gets its first gradient in the second.
        audit_error = prepared.audit(step, buckets, rounds=2)
        timer.record_phase("audit")
    except Exception as error:  # A plugin may do anything that eager PyTorch allows.
        traceback.print_exc()
        prepared = _prepare_eager(
            step, buckets, f"its step could not be compiled ({format_error(error)[:160]})"
        )
        return replace(prepared, has_transient_failure=isinstance(error, BuildError | OSError | MemoryError))
    # The cached build may be that of an earlier version of the model.
    if audit_error and request.trace_cache and request.trace_cache.is_trusted:
        retraced = replace(request, trace_cache=replace(request.trace_cache, is_trusted=False))
        return prepare_engine(step, buckets, retraced, timer)
    return _prepare_eager(step, buckets, audit_error) if audit_error else prepared


def is_compilable(step: TrainingStep, buckets: list[Bucket], request: EngineRequest) -> bool:
    """Return True if `prepare_engine` would compile, barring a failure of the build or its audit."""
    try:
        engine, _ = _choose_engine(step.train(), buckets, request)
        engine.try_step(step, step.make_example_inputs(buckets[select_built_buckets(buckets)[0]]))
    except Exception:
        return False
    return engine is not _EAGER_ENGINE


def _choose_engine(
    step: TrainingStep, buckets: list[Bucket], request: EngineRequest
) -> tuple[Engine, str | None]:
    """Return the engine, and for the eager one the reason why a compiled one is ruled out, if it is."""
    is_auto, device = request.name == "auto", step.network.device
    step_weight = max(1, step.logit_count / _TYPICAL_LOGIT_COUNT)
    is_short = request.planned_steps * step_weight < _MIN_COMPILED_STEPS
    if request.name == "eager" or (is_auto and (is_short or step.sparse_embedding)):
        return _EAGER_ENGINE, request.eager_reason
    engine = next((engine for engine in _COMPILED_ENGINES if engine.supports_device(device)), None)
    if engine is None:
        return _EAGER_ENGINE, f"there is no compiled engine for {device.type}"
    if is_auto and not engine.is_worthwhile(step, buckets, request.planned_steps):
        return _EAGER_ENGINE, None
    reason = engine.find_unsupported_reason(step) or _find_dynamic_behaviour(step, buckets)
    return (_EAGER_ENGINE, reason) if reason else (engine, None)


def _find_dynamic_behaviour(step: TrainingStep, buckets: list[Bucket]) -> str | None:
    """Describe any dynamic behaviour that a build would freeze, and that an audit's few steps may miss."""
    if step.sparse_embedding:
        return (
            f"only some rows of {step.sparse_embedding.name} are updated in a step, and their number varies"
        )
    replica = step.build_replica()
    shapes, state = _get_shapes(replica), python_state.take_snapshot(replica.model, replica.optimizer.update)
    for bucket in buckets:
        replica(*replica.make_example_inputs(bucket))
    if changed := _find_changed_key(
        state, python_state.take_snapshot(replica.model, replica.optimizer.update)
    ):
        return f"its forward changes Python state ({changed}), which compiling would freeze"
    if changed := _find_changed_key(shapes, _get_shapes(replica)):
        return (
            f"its forward adds or resizes {replica.describe_tensor(changed)}, "
            "and a compiled step has fixed shapes"
        )
    return None


def _get_shapes(step: TrainingStep) -> dict[str, object]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in get_named_tensors(step).items()}


def _find_changed_key(before: dict[str, object], after: dict[str, object]) -> str | None:
    return next((name for name in before | after if before.get(name) != after.get(name)), None)


def _prepare_eager(step: TrainingStep, buckets: list[Bucket], reason: str | None) -> PreparedEngine:
    steps = _EAGER_ENGINE.build_steps(step, [step.make_example_inputs(bucket) for bucket in buckets], None)
    return PreparedEngine(_EAGER_ENGINE.name, steps, f"ran eagerly: {reason}" if reason else None)


def _build_steps(
    engine: Engine, step: TrainingStep, buckets: list[Bucket], trace_cache: TraceCache | None
) -> list[StepFunction]:
    indexes = select_built_buckets(buckets)
    built = engine.build_steps(
        step, [step.make_example_inputs(buckets[index]) for index in indexes], trace_cache
    )
    by_bucket = dict(zip(indexes, built, strict=True))
    return [by_bucket.get(index) or make_in_place_step(step) for index in range(len(buckets))]
