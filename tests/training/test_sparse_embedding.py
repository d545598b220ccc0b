import pytest
import torch
from torch import nn

from charbench.schema.recipe import Recipe
from charbench.training import sparse_embedding
from charbench.training.step import TrainingStep
from support import check_model, compute_loss, load_installed, make_builder, make_corpus, train_network


@pytest.fixture
def no_size_threshold(monkeypatch):
    monkeypatch.setattr(sparse_embedding, "_MIN_WEIGHTS", 0)


def make_step(model, optimizer="muon", batch_size=64, average=0.0, **options):
    recipe = Recipe(optimizer, 0.1, 0.0, batch_size, "constant", average)
    return TrainingStep(
        make_builder(model, **options).build(0), load_installed("optimizers")[optimizer], recipe
    )


class Tied(nn.Module):
    context = 1

    def __init__(self, vocab_size):
        super().__init__()
        self.table, self.head = nn.Embedding(vocab_size, 8), nn.Linear(8, vocab_size)
        self.head.weight = self.table.weight

    def forward(self, tokens):
        return self.head(self.table(tokens[:, 0]))


def test_small_embedding_gets_dense_updates():
    assert make_step("bigram", context=3).sparse_embedding is None


def test_sparse_updates_require_a_dominant_untied_embedding_and_no_averaging(no_size_threshold):
    assert make_step("bigram", context=2).sparse_embedding.name == "table.weight"
    assert make_step("bigram", context=2, batch_size=512).sparse_embedding is None
    assert make_step("bigram", context=2, average=0.3).sparse_embedding is None
    assert make_step("mlp", batch_size=2).sparse_embedding is None
    assert make_step(Tied, batch_size=2).sparse_embedding is None


@pytest.mark.parametrize("settings", [{}, {"clip": 0.05}])
def test_sparse_sgd_matches_dense_sgd(settings, monkeypatch):
    dense, sparse = (make_builder("bigram", context=2).build(0) for _ in range(2))
    settings = {"optimizer": "sgd", "lr": 5.0, "weight_decay": 0.0, **settings}
    train_network(dense, **settings)
    monkeypatch.setattr(sparse_embedding, "_MIN_WEIGHTS", 0)
    engine, _ = train_network(sparse, engine="compiled", **settings)
    assert "only some rows of table.weight" in engine.note
    torch.testing.assert_close(sparse.get_weights(), dense.get_weights())


def test_sparse_adamw_matches_sparse_adam_and_decays_every_row(no_size_threshold):
    step = make_step("bigram", "adamw", batch_size=4, alpha=0.0)
    table = nn.Embedding.from_pretrained(step.model.table.weight.detach().clone(), freeze=False, sparse=True)
    start, optimizer = table.weight.detach().clone(), torch.optim.SparseAdam(table.parameters(), lr=0.1)
    batches = torch.randint(9, (12, 2, 4), generator=torch.Generator().manual_seed(0))
    for inputs, targets in batches:
        step(inputs[:, None], targets, torch.tensor([0.1, 0.0, 1.0]))
        optimizer.zero_grad()
        nn.functional.cross_entropy(table(inputs), targets).backward()
        optimizer.step()
    # SparseAdam adds its epsilon before the bias correction, which affects the smallest gradients.
    torch.testing.assert_close(step.model.table.weight, table.weight, atol=1e-3, rtol=0)

    for inputs, targets in batches:  # a tiny rate, so that only the decay has an effect
        step(inputs[:, None], targets, torch.tensor([1e-9, 1e8, 1.0]))
    step.finish()
    torch.testing.assert_close(step.model.table.weight, table.weight * 0.9**12, atol=1e-3, rtol=0)
    assert torch.equal(table.weight[9:], start[9:])


def test_model_with_sparse_embedding_passes_its_checks_and_learns(no_size_threshold):
    assert check_model("bigram", context=3) == []
    network = make_builder("bigram", context=2).build(0)
    before = compute_loss(network, make_corpus().val)
    train_network(network, steps=100, lr=0.2)
    assert compute_loss(network, make_corpus().val) < before - 0.5
