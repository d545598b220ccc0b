"""Sampling items, or passages of running text, from a model in batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from charbench.data.arrays import Tokens
from charbench.data.corpus import Corpus
from charbench.data.items import ItemList
from charbench.measure.predictors import choose_predictor
from charbench.measure.scoring import get_scoring_batch_size
from charbench.training.network import Network

_MAX_ROWS, _MAX_PASSAGES = 2048, 128
_MAX_UTF8_BYTES = 4  # per character
_STEPS_PER_SYNC = 8  # on an accelerator, where each read of the tokens synchronizes
PASSAGE_LENGTH = 500  # characters


@dataclass(frozen=True)
class SamplingOptions:
    """Options for sampling. The defaults sample from the distribution that is scored."""

    max_length: int  # the tokens at which an item is truncated, or the characters that a passage adds
    temperature: float = 1.0
    top_k: int | None = None
    prefix: tuple[int, ...] = ()


class Sampler:
    def __init__(self, network: Network, seed: int) -> None:
        network.module.eval()
        self._rng, self._device = np.random.default_rng(seed), network.device
        self._window = network.window
        self._batch_size = min(_MAX_ROWS, get_scoring_batch_size(network))
        self._make_predictor = choose_predictor(network)

    @torch.no_grad()
    def sample_items(self, count: int, options: SamplingOptions) -> ItemList:
        batches = [
            _concatenate_items(self._sample_item_batch(size, options))
            for size in _split_batch_sizes(count, self._batch_size)
        ]
        return ItemList.from_tokens(np.concatenate([np.empty(0, np.int16), *batches]))

    @torch.no_grad()
    def sample_passages(self, count: int, options: SamplingOptions, corpus: Corpus) -> list[Tokens]:
        """Return `count` continuations of the prefix, each of at least `options.max_length` characters."""
        sizes = _split_batch_sizes(count, min(self._batch_size, _MAX_PASSAGES))
        return [passage for size in sizes for passage in self._sample_passage_batch(size, options, corpus)]

    def _sample_passage_batch(self, count: int, options: SamplingOptions, corpus: Corpus) -> Tokens:
        """Return the (count, T) sampled tokens. When the window is full, it restarts from its second half."""
        widths, start, block = corpus.tokenizer.widths, len(options.prefix), self._window.length
        # With byte tokens, a character is known to be complete only when the next one starts.
        target_length = options.max_length if widths is None else options.max_length + 1
        sampled = self._allocate_rows(
            count, start + target_length * (1 if widths is None else _MAX_UTF8_BYTES), options
        )
        predictor, character_counts = self._make_predictor(count), np.zeros(count, np.int64)
        end, positions = start, min(start + 1, block)
        while end < sampled.shape[1] and character_counts.min() < target_length:
            synced_end = end
            for uniform in self._sample_uniforms(sampled.shape[1] - end, count):
                logits = predictor.predict(sampled[:, :end], positions)
                sampled[:, end] = 1 + _sample_tokens(
                    logits[:, 1:], uniform, options
                )  # a text has no end token
                end, positions = end + 1, positions + 1 if positions < block else block // 2 + 1
            if widths is not None:
                character_counts += widths[sampled[:, synced_end:end].cpu().numpy()].sum(1)
        return _to_host(sampled[:, start:end])

    def _sample_item_batch(self, count: int, options: SamplingOptions) -> Tokens:
        """Return one item per row, followed by at least one 0."""
        sampled, predictor = (
            self._allocate_rows(count, options.max_length + 1, options),
            self._make_predictor(count),
        )
        position = len(options.prefix)
        is_unfinished: Tensor | None = None  # needed only while finished rows are still active
        while position < options.max_length:
            for uniform in self._sample_uniforms(
                options.max_length - position, predictor.active_rows.numel()
            ):
                logits = predictor.predict(sampled[:, :position], self._window.count_visible(position))
                tokens = _sample_tokens(logits, uniform, options)
                if is_unfinished is not None:
                    tokens *= is_unfinished
                sampled[:, position].scatter_(0, predictor.active_rows, tokens)
                position, is_unfinished = position + 1, tokens.bool()
            unfinished_rows = tokens.nonzero().flatten()
            if not (unfinished_count := unfinished_rows.numel()):
                break
            if unfinished_count < tokens.numel():
                predictor.keep_rows(unfinished_rows)
            if unfinished_count == predictor.active_rows.numel():
                is_unfinished = None
        return _to_host(sampled[:, : position + 1])

    def _allocate_rows(self, count: int, length: int, options: SamplingOptions) -> Tensor:
        """Return a (count, length) tensor whose rows are `options.prefix` followed by zeros."""
        sampled = np.zeros((count, length), np.int64)
        sampled[:, : len(options.prefix)] = options.prefix
        return torch.from_numpy(sampled).to(self._device)

    def _sample_uniforms(self, max_steps: int, row_count: int) -> Sequence[Tensor]:
        """Return (row_count, 1) uniform variates in (0, 1] for each step until the next synchronization."""
        step_count = min(max_steps, 1 if self._device.type == "cpu" else _STEPS_PER_SYNC)
        return (
            torch.from_numpy(1 - self._rng.random((step_count, row_count, 1), np.float32))
            .to(self._device)
            .unbind()
        )


def _sample_tokens(logits: Tensor, uniform: Tensor, options: SamplingOptions) -> Tensor:
    """Sample one token per row of `logits` by inverse transform sampling."""
    logits = logits.float()
    if options.top_k is not None and options.top_k < logits.shape[1]:
        best = logits.topk(options.top_k)
        logits = torch.full_like(logits, -torch.inf).scatter(1, best.indices, best.values)
    if options.temperature != 1:
        # The temperature is clamped to float32's range, as 0 / 0 and -inf / inf are NaN.
        logits = (logits - logits.amax(1, keepdim=True)) / min(max(options.temperature, 1e-30), 1e30)
    cumulative = logits.softmax(1).cumsum(1)
    return torch.searchsorted(cumulative, uniform * cumulative[:, -1:]).flatten()


def _to_host(tokens: Tensor) -> Tokens:
    return tokens.short().cpu().numpy()


def _split_batch_sizes(count: int, max_size: int) -> list[int]:
    return [min(max_size, count - start) for start in range(0, count, max_size)]


def _concatenate_items(rows: Tokens) -> Tokens:
    """Return the concatenated items of `rows`, each terminated by one 0."""
    lengths = np.count_nonzero(rows, axis=1)
    return rows[np.arange(rows.shape[1]) <= lengths[:, None]]
