"""The hooks that a plugin may implement. A hook calls `register` once for each entry that it adds."""

from collections.abc import Callable

import pluggy

hookspec = pluggy.HookspecMarker("charbench")
hookimpl = pluggy.HookimplMarker("charbench")


@hookspec
def register_models(register: Callable[..., None]) -> None:
    """register(name, factory, kind="window" | "sequence" | "counts", ...)

    factory(vocab_size, **options) returns an nn.Module. Optional:
      width="hidden"                       the option that --match-params sets
      search={"depth": Range(1, 4)}        what --tune N may choose, as ranges or lists
      rates={"muon": {"lr": 0.02}}         lr and weight_decay for --tune 0, by optimizer
      roles={"positions*": "embedding"}    parameter roles that override the inferred ones
      lr_scales={"decay*": 0.1}            factors of the learning rate, or a function(module) of them
    """


@hookspec
def register_datasets(register: Callable[..., None]) -> None:
    """register(name, load): load() returns the items of `--data NAME`, or one string of running text."""


@hookspec
def register_tokenizers(register: Callable[..., None]) -> None:
    """register(name, split, learn=None)

    split(text) returns the text's pieces, as strings or as UTF-8 bytes. Joined, they must be the text.
    learn(train, alphabet) returns a string, which is stored; split is then called as split(text, learned).
    """


@hookspec
def register_optimizers(register: Callable[..., None]) -> None:
    """register(name, update, lr=..., state=..., decay_rule=True, weight_decay=0.0)

    state(parameter, role) returns that parameter's initial state tensors.
    update(slots, lr, weight_decay) changes every Slot in place, with tensor operations alone.
    Its further arguments are options, as in mlp:optimizer.beta2=0.99.
    One rule sets the decoupled weight decay of all optimizers. decay_rule=False opts out, for `weight_decay`.
    """


@hookspec
def register_schedules(register: Callable[..., None]) -> None:
    """register(name, factor)

    factor(progress) returns what the learning rate is multiplied by, at that fraction of the budget.
    """


@hookspec
def register_metrics(register: Callable[..., None]) -> None:
    """register(name, measure, show=True, higher_is_better=False)

    measure(evidence) returns one run's value of the metric.
    """


@hookspec
def register_watchers(register: Callable[..., None]) -> None:
    """register(name, watch)

    watch(events) iterates over the RunEvents of all runs. The iterator ends after the last run.
    """
