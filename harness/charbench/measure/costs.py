"""Costs that are counted rather than timed, and so are machine-independent."""

from charbench.contract import OptimizerPlugin
from charbench.data.corpus import DatasetSplit
from charbench.measure.flops import count_forward_flops
from charbench.schema.run_metrics import FLOPS_DEFINITION
from charbench.training.network import Network
from charbench.training.standard import create_standard_learner


def count_costs(network: Network, train: DatasetSplit, optimizer: OptimizerPlugin) -> dict[str, float | None]:
    """Return the counts of parameters, forward FLOPs per token, and operator calls.

    Operator calls are those of an eager training step or, for a count model, of one batch of predictions.
    """
    flops = count_forward_flops(network.rebuild(0, "cpu"), train)
    calls = create_standard_learner(network, train, optimizer).count_operator_calls()
    return {
        "params": network.count_parameters(),
        "flops_per_token": None if flops is None else round(flops),
        "flops_definition": FLOPS_DEFINITION,
        "operator_calls": calls,
    }
