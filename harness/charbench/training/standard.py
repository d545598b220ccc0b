"""The fixed, short training of checks, gates and benchmarks, where no user chooses a recipe."""

from charbench.contract import OptimizerPlugin
from charbench.data.corpus import DatasetSplit
from charbench.schema.recipe import Recipe
from charbench.training.budget import TrainingLimit
from charbench.training.engines.selection import EngineRequest
from charbench.training.learners import Learner, create_learner
from charbench.training.network import Network
from charbench.training.timers import PhaseTimer
from charbench.training.trainer import TrainerConfig

_EAGER = EngineRequest("eager")


def create_standard_learner(
    network: Network,
    train: DatasetSplit,
    optimizer: OptimizerPlugin | None,
    step_count: int = 1,
    batch_size: int = 512,
    engine: EngineRequest = _EAGER,
) -> Learner:
    """Return a learner with a budget of `step_count` steps. A count model needs no `optimizer`."""

    def make_config() -> TrainerConfig:
        assert optimizer
        recipe = Recipe(
            optimizer.name, lr=0.01, weight_decay=0.05, batch_size=batch_size, schedule="constant"
        )
        return TrainerConfig(optimizer, recipe, TrainingLimit(step_count * batch_size), batch_size, engine)

    return create_learner(network, train, make_config, PhaseTimer())
