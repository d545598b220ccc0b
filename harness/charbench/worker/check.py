"""`bench check`: a very short run, which is audited as a real one is."""

from charbench.contract import OptimizerPlugin
from charbench.data.corpus import Corpus
from charbench.measure import audit, conformance
from charbench.measure.invariance import THOROUGH_COST, check_invariance
from charbench.measure.split_scores import score_corpus
from charbench.schema.findings import UnverifiedCheck
from charbench.training.model_builder import ModelBuilder
from charbench.training.standard import create_standard_learner
from charbench.training.timers import PhaseTimer
from charbench.worker import weights

_STEPS = 12  # enough for zero-initialized gates and running statistics to change
_SCORED_TOKENS = 4096  # per split


def run_check(
    builder: ModelBuilder, optimizer: OptimizerPlugin, corpus: Corpus, device: str
) -> UnverifiedCheck:
    warnings = conformance.check_untrained(builder, corpus, device)
    network = builder.build(0, device)
    list(create_standard_learner(network, corpus.train, optimizer, _STEPS).train())
    content = weights.serialize_weights(network)
    scores = score_corpus(network, corpus.take_subset(_SCORED_TOKENS, network.window.length), PhaseTimer())
    conformance.check_predictions(network, corpus.train)
    return UnverifiedCheck(warnings, content, scores.loss_samples)


def verify_check(builder: ModelBuilder, corpus: Corpus, checked: UnverifiedCheck) -> None:
    network = weights.restore_network(builder, 0, weights.load_weights(checked.tensors))
    audit.verify_loss_samples(
        network, corpus.take_subset(_SCORED_TOKENS, network.window.length), checked.loss_samples
    )
    check_invariance(network, corpus.train, THOROUGH_COST)
