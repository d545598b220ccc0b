import pytest
import torch
from torch import nn

from charbench.errors import ModelError
from charbench.training.sizing import find_nearest_width
from support import make_builder, make_corpus, train_network


def test_tied_weights_count_once_and_stay_tied_through_storing():
    trained, fresh = (make_builder("transformer", tied=True).build(seed) for seed in (0, 1))
    assert (
        make_builder("transformer").build(0).count_parameters() - trained.count_parameters()
        == make_corpus().vocab_size * 28
    )
    train_network(trained, steps=3)
    fresh.load_weights(trained.get_weights())
    assert fresh.module.head.weight is fresh.module.embed.weight
    assert torch.equal(fresh.module.head.weight, trained.module.head.weight)


def test_factory_with_a_max_length_parameter_receives_it():
    longest = max(map(len, make_corpus().decode_units(make_corpus().train)))
    assert len(make_builder("transformer").build(0).module.positions) == longest + 1


def test_the_published_width_is_found_from_the_published_size():
    assert find_nearest_width(make_builder("hierarchical", make_corpus(4000)), 22_400) == 68


@pytest.mark.parametrize(
    ("model", "option", "widths"),
    [("mlp", "hidden", range(1, 60)), ("transformer", "width", range(2, 30, 2))],
)
@pytest.mark.parametrize("target", [1, 2000, 5555])
def test_the_matched_width_is_the_nearest_that_can_be_built(model, option, widths, target):
    expected = min(
        widths,
        key=lambda width: abs(make_builder(model, **{option: width}).build(0).count_parameters() - target),
    )
    assert find_nearest_width(make_builder(model), target) == expected


def build_unvalidated_model(vocab_size, width=8):
    """Build a model that divides by 0 below width 4, and fails in forward unless 4 divides the width."""
    embed = nn.Embedding(vocab_size, width)
    nn.init.normal_(embed.weight, std=(width // 4) ** -0.5)
    heads = [nn.Unflatten(2, (4, width // 4)), nn.Flatten(2)]
    return nn.Sequential(embed, *heads, nn.Linear(width, vocab_size))


@pytest.mark.parametrize(("target", "width"), [(1, 4), (27 * (2 * 21 + 1), 20), (27 * (2 * 23 + 1), 24)])
def test_width_that_crashes_the_factory_or_forward_is_skipped(target, width):
    builder = make_builder(build_unvalidated_model, make_corpus(4000), "sequence", {"width": "width"})
    assert find_nearest_width(builder, target) == width


def test_pretrained_embedding_is_copied_for_each_model():
    table = torch.randn(make_corpus().vocab_size, make_corpus().vocab_size)
    before = table.clone()
    network = make_builder(
        lambda vocab_size: nn.Embedding.from_pretrained(table, freeze=False), kind="sequence"
    ).build(0)
    train_network(network)
    assert not torch.equal(network.module.weight, before)
    assert torch.equal(table, before)


def test_factory_that_returns_the_same_module_is_rejected():
    module = nn.Embedding(make_corpus().vocab_size, make_corpus().vocab_size)
    with pytest.raises(ModelError, match="same parameter 'weight' every time"):
        make_builder(lambda vocab_size: module, kind="sequence").build(0)
