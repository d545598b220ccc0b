"""The running mean of a model's weights, for `--average` and `--ema`."""

from torch import Tensor, nn

from charbench.training.module_tensors import escape_name, get_named_tensors


class WeightAverage(nn.Module):
    """Holds the means in buffers, so that a traced step takes them as arguments. If disabled, it is empty."""

    def __init__(self, model: nn.Module, is_enabled: bool) -> None:
        super().__init__()
        tensors = get_named_tensors(model) if is_enabled else {}
        self._names = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
        for name in self._names:
            self.register_buffer(escape_name(name), tensors[name].detach().clone())

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the means, by the names of the model's tensors."""
        return {name: getattr(self, escape_name(name)) for name in self._names}

    def update_means(self, model: nn.Module, weight: Tensor) -> None:
        for mean, tensor in self._pair_tensors(model):
            mean.lerp_(tensor, weight.to(tensor.dtype))

    def copy_to(self, model: nn.Module) -> None:
        for mean, tensor in self._pair_tensors(model):
            tensor.detach().copy_(mean)

    def _pair_tensors(self, model: nn.Module) -> list[tuple[Tensor, Tensor]]:
        """Pair each mean with the model's tensor. A cache that has grown is not averaged."""
        tensors = get_named_tensors(model) if self._names else {}
        pairs = [(mean, tensors[name]) for name, mean in self.get_tensors().items()]
        return [(mean, tensor) for mean, tensor in pairs if mean.shape == tensor.shape]
