"""The types that plugins and the harness exchange."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor, nn

Value = bool | int | float | str | None
"""The type of a model option's value."""


class Kind(StrEnum):
    """A model's kind determines the layout of its inputs and how it learns.

    The harness branches on the two properties below, never on the kind itself.
    """

    WINDOW = "window"  # (B, context) -> (B, V)
    SEQUENCE = "sequence"  # (B, T) -> (B, T, V), causal
    COUNTS = "counts"  # a window model that is fitted once

    @property
    def has_context(self) -> bool:
        """True if the model predicts one token from a fixed number of tokens. See `data/layouts.py`."""
        return self is not Kind.SEQUENCE

    @property
    def is_trained(self) -> bool:
        """True if it learns by gradient descent within the budget, False if its `fit` is called once."""
        return self is not Kind.COUNTS


class Role(StrEnum):
    """A parameter's function in its model. Optimizers and recipes treat the roles differently."""

    EMBEDDING = "embedding"
    HIDDEN = "hidden"
    HEAD = "head"
    VECTOR = "vector"  # biases and gains: never decayed


@dataclass(frozen=True)
class Range:
    """The interval that `--tune N` searches. Its values are integers if `low` and `high` both are."""

    low: int | float
    high: int | float
    log: bool = False

    def __repr__(self) -> str:
        return f"charbench.Range({self.low}, {self.high}, log={self.log})"


@dataclass(frozen=True)
class Slot:
    """One parameter with its optimizer state. An update changes `parameter` and `state` in place."""

    parameter: Tensor
    gradient: Tensor
    state: tuple[Tensor, ...]
    role: Role
    name: str = ""  # as in the model's `named_parameters`


@dataclass(frozen=True)
class Evidence:
    """A metric's input for one finished run. Items and samples are strings, whatever the tokenizer.

    For running text, `samples` are passages, `train_items` has one item, and `val_items` are segments of val.
    """

    samples: Sequence[str]
    train_items: Set[str]
    val_items: Sequence[str]  # distinct
    val_item_losses: Sequence[float]  # nats, summed over each item and its end
    val_loss: float
    copied: Sequence[Sequence[tuple[int, int]]] | None = None  # for text: each sample's copied spans
    # Nats for each character of each of `val_items`, and for an item's end. If val has over 2**19 characters,
    # later items have none, and each segment of a text has those of its start.
    val_token_losses: Sequence[Sequence[float]] = ()


@dataclass(frozen=True, kw_only=True)
class RunEvent:
    """A watcher receives several of these while a run trains, and one when the run has ended."""

    run: str  # identifies the run within one command
    label: str  # of its variant
    seed: int
    budget: str | None  # None for a count model
    device: str
    status: str  # "training"; in the final event "ok", "failed", "timeout" or "diverged"
    tokens: int = 0  # trained so far
    seconds: float = 0.0  # of training
    train_loss: float | None = None  # the mean since the previous event; finally the loss on train
    val_loss: float | None = None  # periodically, on a sample of val; finally on all of val
    lr: float | None = None  # while training: that of the latest step
    gradient_norm: float | None = None  # likewise, before clipping
    aux_loss: float | None = None  # likewise, if the model returns one
    figures: Mapping[str, float] = field(default_factory=dict)  # final metrics, by column name
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class ModelHints:
    """Optional metadata of a model, passed as keywords of `register` or of `Model`."""

    width: str | None = None  # the option that --match-params sets
    search: Mapping[str, Range | Sequence[Value]] = field(default_factory=dict)  # for --tune N, by option
    rates: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # for --tune 0, by optimizer
    roles: Mapping[str, str] = field(default_factory=dict)  # by a pattern of parameter names
    # Factors of the learning rate, by such a pattern; or a function of the module that returns them.
    lr_scales: Mapping[str, float] | Callable[[nn.Module], Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelPlugin(ModelHints):
    """The arguments of `register` in `register_models`."""

    name: str
    factory: Callable[..., nn.Module]
    kind: Kind


@dataclass(frozen=True)
class Model(ModelHints):
    """A factory for `charbench.run`, with the metadata that a plugin would pass to `register`.

    Without `kind`, a module that has `fit` is a count model, one that has `context` is a window model, and
    any other is a sequence model.
    """

    factory: Callable[..., nn.Module]
    kind: str | None = None
    name: str | None = None

    @property
    def label(self) -> str:
        function = getattr(self.factory, "func", self.factory)  # of a functools.partial
        return self.name or re.sub(r"\W", "", getattr(function, "__name__", "model")).lower()


@dataclass(frozen=True)
class OptimizerPlugin:
    """The arguments of `register` in `register_optimizers`."""

    name: str
    update: Callable[[Sequence[Slot], Tensor, Tensor], None]
    lr: float
    weight_decay: float = 0.0  # the default, used only if `decay_rule` is False
    state: Callable[[Tensor, Role], Sequence[Tensor]] = lambda parameter, role: ()
    decay_rule: bool = True  # False if `update` does not multiply weights by 1 - lr * weight_decay


@dataclass(frozen=True)
class SchedulePlugin:
    """The arguments of `register` in `register_schedules`."""

    name: str
    factor: Callable[[float], float]  # of the learning rate, from the fraction of the budget that is spent


@dataclass(frozen=True)
class DatasetPlugin:
    """The arguments of `register` in `register_datasets`."""

    name: str
    load: Callable[[], Iterable[str]]  # the items, or one string of running text


@dataclass(frozen=True)
class TokenizerPlugin:
    """The arguments of `register` in `register_tokenizers`."""

    name: str
    split: Callable[..., str | bytes | Sequence[str] | Sequence[bytes]]
    learn: Callable[[Sequence[str], str], str] | None = None


@dataclass(frozen=True)
class WatcherPlugin:
    """The arguments of `register` in `register_watchers`."""

    name: str
    watch: Callable[[Iterable[RunEvent]], None]


@dataclass(frozen=True)
class MetricPlugin:
    """The arguments of `register` in `register_metrics`."""

    name: str
    measure: Callable[[Evidence], float | None]
    show: bool = True
    higher_is_better: bool = False
