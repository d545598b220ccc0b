"""The next-character probabilities of a model with a context of one, for the report's heat map."""

import numpy as np
import torch

from charbench.data.corpus import Corpus
from charbench.measure.scoring import to_log_probabilities
from charbench.schema.record import NextCharacterTable
from charbench.training.network import Network

_MAX_TOKENS = 64  # the most frequent ones


@torch.no_grad()
def predict_next_characters(network: Network, corpus: Corpus) -> NextCharacterTable | None:
    """Return None unless the model's context is one token, and each token is one character."""
    if network.layout.context != 1 or corpus.tokenizer.widths is not None:
        return None
    tokens = np.sort(np.argsort(-corpus.count_train_tokens(), kind="stable")[:_MAX_TOKENS])
    logits = network.compute_logits(network.to_tensor(tokens[:, None]))
    probabilities = to_log_probabilities(logits).cpu().double().exp().nan_to_num().numpy()
    return NextCharacterTable(tokens.tolist(), probabilities[:, tokens].round(6).tolist())
