"""Building instances of a plugin's model, for training, checks and audits."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from charbench import limits
from charbench.contract import ModelPlugin, Value
from charbench.data.context_window import ContextWindow
from charbench.data.corpus import Corpus
from charbench.data.layouts import Layout, SequenceLayout, WindowLayout
from charbench.errors import ModelError
from charbench.plugins.options import takes_max_length
from charbench.training.global_settings import preserve_global_settings
from charbench.training.module_tensors import get_named_tensors, set_tensor
from charbench.training.network import Network
from charbench.training.seeding import seed_everything


@dataclass(frozen=True)
class ModelBuilder:
    """A model plugin with all the arguments that are needed to build it."""

    plugin: ModelPlugin
    options: Mapping[str, Value]
    vocab_size: int
    window: ContextWindow
    piece_length: int | None = None  # the length of a text's training rows; None means `window.length`
    trained_length: int | None = None  # for stored weights: the `max_length` that their factory got

    @property
    def max_length(self) -> int:
        """The factory's argument of that name."""
        return max(self.window.length, self.trained_length or 0)

    @property
    def is_lengthened(self) -> bool:
        """True if the factory gets a larger `max_length` than for the stored weights."""
        return self.max_length > (self.trained_length or self.max_length)

    @classmethod
    def from_corpus(
        cls,
        plugin: ModelPlugin,
        options: Mapping[str, Value],
        corpus: Corpus,
        *,
        block: int | None,
        stride: int | None = None,
        piece: int | None = None,
        max_length: int | None = None,
    ) -> ModelBuilder:
        """Return a builder for `corpus`.

        `block`, `stride` and `piece` are in characters. `max_length`, in tokens, overrides `block`.
        """
        block, stride, piece = (length and corpus.to_token_count(length) for length in (block, stride, piece))
        window = corpus.make_window(max_length or block, stride, is_limit=takes_max_length(plugin.factory))
        return cls(plugin, options, corpus.vocab_size, window, piece)

    def build(self, seed: int, device: str = "cpu") -> Network:
        """Return a new model in eval mode, which shares no weights with any other."""
        shared_names = self._shared_tensor_names
        seed_everything(seed, torch.device(device))
        module = self.create_module()
        _copy_tensors(module, shared_names)
        if not self.plugin.kind.is_trained and not hasattr(module, "fit"):
            raise ModelError("a counts model needs a method fit(contexts, targets)")
        return self.wrap_module(module.to(device).eval(), seed, device)

    def wrap_module(self, module: nn.Module, seed: int, device: str) -> Network:
        layout = self._infer_layout(module)
        return Network(
            self.plugin, self.vocab_size, self.window, layout, seed, module, torch.device(device), self.build
        )

    def create_module(self) -> nn.Module:
        """Call the factory, and materialize the module's lazy layers."""
        length_argument = {"max_length": self.max_length} if takes_max_length(self.plugin.factory) else {}
        with preserve_global_settings():
            module = self.plugin.factory(vocab_size=self.vocab_size, **length_argument, **self.options)
        if not isinstance(module, nn.Module):
            raise ModelError(f"the factory returned {type(module).__name__}, not an nn.Module")
        for training in (False, True):  # some layers are only called in training
            if _list_lazy_tensors(module):
                self.run_dummy_forward(module.train(training))
        if uninitialized := _list_lazy_tensors(module):
            raise ModelError(f"forward never calls the lazy layer of {uninitialized[0]}, so that has no size")
        return module

    @torch.no_grad()
    def run_dummy_forward(self, module: nn.Module) -> None:
        """Run `forward` on two rows of boundary tokens."""
        width = self._infer_layout(module).get_input_width(self.window.length)
        module(torch.zeros(2, width, dtype=torch.int64))

    def _infer_layout(self, module: nn.Module) -> Layout:
        kind = self.plugin.kind
        if not kind.has_context:
            return SequenceLayout(self.window, self.piece_length)
        context = getattr(module, "context", None)
        if not isinstance(context, int) or not 0 <= context <= limits.MAX_CONTEXT:
            raise ModelError(
                f"a {kind} model needs an attribute `context`, an integer up to {limits.MAX_CONTEXT}, "
                f'but has {context!r}; if it reads whole items, its kind is "sequence"'
            )
        return WindowLayout(context)

    @cached_property
    def _shared_tensor_names(self) -> list[str]:
        """The names of the tensors whose memory is shared between factory calls, as with `from_pretrained`.

        Training one model would change them in all others, so each model gets copies.
        """
        first, second = get_named_tensors(self.create_module()), get_named_tensors(self.create_module())
        for name, tensor in first.items():
            if tensor.requires_grad and tensor is second.get(name):
                raise ModelError(
                    f"its factory returns the same parameter {name!r} every time, so no run would start "
                    "afresh; create the layers inside the factory"
                )
        addresses = {_get_data_address(tensor) for tensor in second.values()} - {0}
        return [name for name, tensor in first.items() if _get_data_address(tensor) in addresses]


def _get_data_address(tensor: Tensor) -> int:
    return tensor.data_ptr() if tensor.layout is torch.strided else 0


def _copy_tensors(module: nn.Module, names: list[str]) -> None:
    tensors = get_named_tensors(module)
    for name in names:
        tensor = tensors[name]
        if isinstance(tensor, nn.Parameter):
            tensor.data = tensor.data.clone()
        else:
            set_tensor(module, name, tensor.clone())


def _list_lazy_tensors(module: nn.Module) -> list[str]:
    return [name for name, tensor in get_named_tensors(module).items() if is_lazy(tensor)]
