"""The base class of trained models: loading, encoding, and the public methods."""

import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar, SupportsIndex

import numpy as np
from torch import nn
from torch.random import fork_rng

from charbench import limits
from charbench.contract import Kind
from charbench.data.arrays import Floats, Ints, Tokens
from charbench.data.corpus import Corpus
from charbench.data.tokenizers import CharacterTokenizer, Vocabulary
from charbench.errors import InputError, ModelError, format_error
from charbench.measure.sampling import Sampler, SamplingOptions
from charbench.measure.scoring import compute_token_losses
from charbench.plugins.registry import Registry, load_plugin
from charbench.plugins.sources import PluginSource
from charbench.schema.record import RunRecord
from charbench.schema.spec import DataForm
from charbench.worker import host, weights
from charbench.worker.loading import create_evaluation_builder
from charbench.worker.tokenization import encode_texts


@dataclass(frozen=True)
class Score:
    item: str
    loss: float  # nats per character, including an item's end
    token_losses: list[float]  # the loss of each character, followed by that of an item's end


@dataclass(frozen=True)
class Scores:
    """The scores of many items, as arrays."""

    items: list[str]
    lengths: Ints
    token_losses: Floats  # concatenated over the items

    def losses(self) -> list[float]:
        return (
            np.add.reduceat(self.token_losses, self.lengths.cumsum() - self.lengths) / self.lengths
        ).tolist()

    def __iter__(self) -> Iterator[Score]:
        by_token = iter(self.token_losses.tolist())
        for item, loss, length in zip(self.items, self.losses(), self.lengths.tolist(), strict=True):
            yield Score(item, loss, list(islice(by_token, length)))


@dataclass(frozen=True)
class SampleFilter:
    """The arguments of `TrainedModel.sample` that constrain a sample's text."""

    prefix: str
    max_length: int | None
    unique: bool
    new_only: bool


class TrainedModel(ABC):
    default_samples: ClassVar[int]

    def __init__(
        self, record: RunRecord, corpus: Corpus, tensors: bytes, sources: list[PluginSource]
    ) -> None:
        spec = record.spec
        self.record, self._corpus, self._sources = record, corpus, sources
        with redirect_stdout(sys.stderr), fork_rng([]):
            registry = _find_plugin(spec.model, record.plugin, sources, lambda candidate: candidate.models)
            builder = create_evaluation_builder(registry.models[spec.model], spec, corpus)
            try:
                self.network = weights.restore_network(builder, spec.seed, weights.load_weights(tensors))
            except (ModelError, TypeError, ValueError) as error:
                raise InputError(
                    f"{spec.model} has changed since run {record.id}: {format_error(error)}"
                ) from None
        self.plugin_changed = registry.fingerprint != spec.code["model"]

    @property
    def module(self) -> nn.Module:
        """The plugin's own module, with the stored weights, on the CPU and in eval mode."""
        return self.network.module

    @property
    def alphabet(self) -> str:
        """With the tokenizer `chars`, character `alphabet[i]` is token i + 1."""
        return self._corpus.tokenizer.alphabet

    @property
    def kind(self) -> Kind:
        return self.network.kind

    @property
    def vocab_size(self) -> int:
        return self._corpus.vocab_size

    def encode(self, text: str) -> list[int]:
        """Return the tokens of `text`, with no boundary (token 0) before or after them."""
        with redirect_stdout(sys.stderr):
            return self._encode([self._normalize_text(text)])[:-1].tolist()

    def decode(self, tokens: Iterable[SupportsIndex]) -> str:
        """Return the text of `tokens`, omitting boundary tokens."""
        token_ids = list(map(operator.index, tokens))
        for token_id in token_ids:
            if not 0 <= token_id < self.vocab_size:
                raise InputError(
                    f"{token_id} is no token of this model, which has 0 to {self.vocab_size - 1}"
                )
        return self._corpus.tokenizer.decode(np.array(token_ids, np.int16)).replace("\0", "")

    @property
    def form(self) -> DataForm:
        """Whether the model was trained on a list or on running text."""
        return self._corpus.form

    @property
    def upper_bound(self) -> bool:
        """True if its losses are upper bounds, because its tokenizer can encode a text in several ways."""
        return self._corpus.tokenizer.is_ambiguous

    @abstractmethod
    def origin(self, item: str) -> str:
        """Return `in train`, `held out` or `new`."""

    def sample(
        self,
        n: int | None = None,
        *,
        seed: int = 0,
        temperature: float = 1.0,
        top_k: int | None = None,
        prefix: str = "",
        max_length: int | None = None,
        unique: bool = False,
        new_only: bool = False,
    ) -> list[str]:
        """Return `n` complete, non-empty items (default 20), or fewer if many consecutive draws are rejected.

        A model of running text returns passages (default 1) of `max_length` characters, including `prefix`.
        """
        if n is None:
            n = self.default_samples
        if not (
            0 <= n <= limits.MAX_ITEMS and seed >= 0 and temperature >= 0 and (top_k is None or top_k >= 1)
        ):
            raise InputError(
                f"n must be 0 to {limits.MAX_ITEMS:,}, seed and temperature at least 0, top-k at least 1; "
                f"got n={n}, seed={seed}, temperature={temperature}, top_k={top_k}"
            )
        prefix = self._normalize_text(prefix)
        if max_length is not None and max_length < max(1, len(prefix)):
            raise InputError(
                f"max_length must be at least 1 and at least the prefix length {len(prefix)}, "
                f"got {max_length}"
            )

        # Each model call is small, so extra threads would spend longer synchronizing than computing.
        with redirect_stdout(sys.stderr), host.limit_threads(self.record.spec.threads):
            options = SamplingOptions(0, temperature, top_k, tuple(self.encode(prefix)))
            sample_filter = SampleFilter(prefix, max_length, unique, new_only)
            return self._draw_samples(n, Sampler(self.network, seed), options, sample_filter)

    def score(self, items: Iterable[str]) -> list[Score]:
        """Score each item or, with a model of running text, each text of any length from its start."""
        return list(self.scores(items))

    def scores(self, items: Iterable[str]) -> Scores:
        texts = [self._normalize_text(item) for item in ([items] if isinstance(items, str) else items)]
        with redirect_stdout(sys.stderr):
            return self._score_texts(texts)

    @abstractmethod
    def _draw_samples(
        self, count: int, sampler: Sampler, options: SamplingOptions, sample_filter: SampleFilter
    ) -> list[str]: ...

    @abstractmethod
    def _score_texts(self, texts: list[str]) -> Scores: ...

    @abstractmethod
    def _normalize_unicode(self, text: str) -> str:
        """Normalize `text` as the training data was."""

    def _compute_character_losses(self, tokens: Tokens) -> Floats:
        split = self._corpus.val.replace_tokens(tokens)
        return split.to_character_losses(compute_token_losses(self.network, split))

    def _normalize_text(self, text: str) -> str:
        """Reject a NUL in `text`, and normalize it as the training data was."""
        if "\0" in text:
            raise InputError("an item holds a NUL, which is in no model's alphabet")
        return self._normalize_unicode(text)

    def _encode(self, texts: list[str]) -> Tokens:
        """Return the concatenated tokens of `texts`, each terminated by 0. Empty texts need no plugin."""
        tokenizer, name = self._corpus.tokenizer, self.record.spec.tokenizer
        if not isinstance(tokenizer, Vocabulary) or not any(texts):
            return CharacterTokenizer(self.alphabet).encode(texts)
        registry = _find_plugin(name, tokenizer.plugin, self._sources, lambda candidate: candidate.tokenizers)
        return encode_texts(registry.tokenizers[name], self._corpus, texts)


def _find_plugin(
    name: str, plugin: str, sources: list[PluginSource], get_names: Callable[[Registry], Container[str]]
) -> Registry:
    """Return the plugin that provides `name`. A file that a record merely names is never imported."""
    explicit = [source for source in sources if source.entry is None]
    installed = [source for source in sources if source.entry and source.name == plugin]
    for source in explicit + installed:
        try:
            registry = load_plugin(source)
        except Exception as error:
            raise InputError(f"the plugin {source.name} could not be loaded: {format_error(error)}") from None
        if name in get_names(registry):
            return registry
    raise InputError(f"{name} came from the plugin {plugin}; install that, or give it with --plugin")
