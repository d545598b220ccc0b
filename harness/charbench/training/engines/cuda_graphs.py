"""The compiled engine for CUDA devices: a step is captured as a CUDA graph."""

import torch
from torch import Tensor, nn

from charbench.data.layouts import Bucket
from charbench.training.engines.eager import make_in_place_step
from charbench.training.engines.trace_cache import TraceCache
from charbench.training.module_tensors import preserve_tensors
from charbench.training.step import Gradients, StepArguments, StepFunction, TrainingStep

_WARM_UP_STEPS = 3


class CUDAGraphEngine:
    """Captures a step as a CUDA graph, and replays it. Implements `Engine`."""

    name = "compiled"

    def supports_device(self, device: torch.device) -> bool:
        return device.type == "cuda"

    def is_worthwhile(self, step: TrainingStep, buckets: list[Bucket], planned_steps: float) -> bool:
        return True

    def find_unsupported_reason(self, step: TrainingStep) -> str | None:
        """Reject cuDNN's recurrent dropout: reseeding replaces its state, and a graph keeps the old one."""
        for layer in step.model.modules():
            if isinstance(layer, nn.RNNBase) and layer.dropout and layer.num_layers > 1:
                return (
                    "cuDNN's dropout between recurrent layers keeps a state that a captured graph would lose"
                )
        return None

    def try_step(self, step: TrainingStep, example: StepArguments) -> None:
        _capture(step, example)

    def build_steps(
        self, step: TrainingStep, examples: list[StepArguments], trace_cache: TraceCache | None
    ) -> list[StepFunction]:
        return [_capture(step, example) for example in examples]


def _capture(step: TrainingStep, example: StepArguments) -> StepFunction:
    """Capture `step`, and return a function that replays it. The effects of the warm-up steps are undone."""
    run_step = make_in_place_step(step)
    graph, main_stream, side_stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), torch.cuda.Stream()
    with preserve_tensors(step):
        try:
            side_stream.wait_stream(main_stream)
            with torch.cuda.stream(side_stream):
                for _ in range(_WARM_UP_STEPS):
                    run_step(*example)
            main_stream.wait_stream(side_stream)
            with torch.cuda.graph(graph):
                gradients = run_step(*example)
        finally:
            torch.cuda.set_stream(main_stream)  # a failed capture leaves its stream current
            torch.cuda.synchronize()

    def replay(*arguments: Tensor) -> Gradients:
        for static_input, argument in zip(example, arguments, strict=True):
            static_input.copy_(argument)
        graph.replay()
        return gradients

    return replay
