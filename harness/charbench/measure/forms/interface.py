"""The interface that each form of data implements for an evaluation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from charbench.data.corpus import Corpus
from charbench.measure.split_scores import CorpusScores
from charbench.training.network import Network
from charbench.training.timers import PhaseTimer


@dataclass(frozen=True)
class Samples:
    texts: list[str] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)  # nats per character
    tokens_per_s: float | None = None


@dataclass(frozen=True)
class LossAnalysis:
    """The fields of a run's record that only some forms of data have."""

    loss_by_position: list[float] = field(default_factory=list)
    loss_by_context: list[tuple[float, float]] = field(default_factory=list)
    overlap_exact: float | None = None


@dataclass(frozen=True)
class FormEvaluator(ABC):
    network: Network
    corpus: Corpus

    @abstractmethod
    def draw_samples(self, count: int, timer: PhaseTimer) -> Samples:
        """Draw and score `count` samples. Only the drawing is recorded in the timer phase `sample`."""

    @abstractmethod
    def analyze_losses(self, scores: CorpusScores) -> LossAnalysis: ...
