"""The definition of a training step, which every engine runs."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from charbench.contract import OptimizerPlugin, Role
from charbench.data.layouts import Bucket
from charbench.errors import ModelError
from charbench.schema.recipe import Recipe
from charbench.training.module_tensors import get_trainable_parameters, unescape_name
from charbench.training.network import Network
from charbench.training.optimizer_state import OptimizerState
from charbench.training.roles import find_lr_scales, find_roles
from charbench.training.weight_average import WeightAverage

LOSS_BUFFERS = ("loss", "aux_loss")

Gradients = dict[str, Tensor]
"""Gradients by parameter name. A parameter that the loss does not depend on has no entry."""

StepArguments = tuple[Tensor, Tensor, Tensor]
"""Inputs, targets, and three rates: the learning rate, the weight decay, and the weight in the average."""

StepFunction = Callable[[Tensor, Tensor, Tensor], Gradients]


class TrainingStep(nn.Module):
    """One optimizer step. All state that it changes is in parameters and buffers.

    Values that vary between runs are arguments, so one build serves every seed, rate, schedule and budget.
    """

    loss: Tensor  # summed over tokens since it was last read
    aux_loss: Tensor  # summed over steps, likewise

    def __init__(
        self,
        network: Network,
        optimizer: OptimizerPlugin,
        recipe: Recipe,
        bfloat16: bool = False,
        roles: dict[str, Role] | None = None,
    ) -> None:
        """With `bfloat16`, run the forward pass in autocast. Weights, loss and update stay in float32."""
        super().__init__()
        self.network, self.optimizer, self.recipe = network, optimizer, recipe
        self.uses_bfloat16 = bfloat16
        self.model = network.module
        self.roles = roles or find_roles(network)
        if not self.roles:
            raise ModelError(
                "it has no trainable parameters. Keep layers in an nn.ModuleList, not a list; "
                'a model that only counts has kind="counts"'
            )
        for name in LOSS_BUFFERS:
            self.register_buffer(name, torch.zeros((), dtype=torch.float32, device=network.device))
        for name, parameter in get_trainable_parameters(self.model).items():
            if self.roles[name] is Role.HEAD:
                parameter.detach().mul_(recipe.head_scale)
        self.optimizer_state = OptimizerState(
            optimizer, self.model, self.roles, recipe, find_lr_scales(network)
        )
        self.average = WeightAverage(self.model, is_enabled=recipe.is_averaged)
        self.sparse_embedding = self.optimizer_state.sparse_embedding

    @property
    def logit_count(self) -> int:
        """The number of logits in one step."""
        return self.recipe.batch_size * self.network.vocab_size

    def build_replica(self) -> TrainingStep:
        """Return the same step for a new, untrained model from the factory, in training mode."""
        return TrainingStep(
            self.network.build_replica(), self.optimizer, self.recipe, self.uses_bfloat16, self.roles
        ).train()

    def make_example_inputs(self, bucket: Bucket, seed: int = 0) -> StepArguments:
        """Return a random batch of `bucket` and the recipe's peak rates, for a step outside training."""
        inputs, targets = bucket.gather(bucket.sample_members(np.random.default_rng(seed)))
        rates = [self.recipe.lr, self.recipe.weight_decay, 0.5]
        return (
            self.network.to_tensor(inputs),
            torch.from_numpy(bucket.expand_targets(targets.ravel())).to(self.network.device),
            torch.tensor(rates, dtype=torch.float32).to(self.network.device),
        )

    def forward(self, inputs: Tensor, targets: Tensor, rates: Tensor, audited: bool = False) -> Gradients:
        """Take a step and return the gradients; with `audited`, copies that the optimizer cannot modify."""
        gradients = self.compute_gradients(inputs, targets)
        returned = {name: gradient.clone() for name, gradient in gradients.items()} if audited else gradients
        self.apply_gradients(gradients, rates)
        return returned

    def compute_gradients(self, inputs: Tensor, targets: Tensor) -> Gradients:
        """Accumulate the loss and return the gradients. Only that of `sparse_embedding` can be sparse."""
        count = self._count_micro_batches(len(inputs))
        if count == 1:
            return self._backpropagate(inputs, targets, penalty_weight=None)
        gradients: Gradients = {}
        targets_by_row = targets.unflatten(0, (len(inputs), -1))
        for part, part_targets in zip(
            inputs.tensor_split(count), targets_by_row.tensor_split(count), strict=True
        ):
            for name, gradient in self._backpropagate(
                part, part_targets.flatten(0, 1), len(part) / len(inputs)
            ).items():
                gradients[name] = gradients[name] + gradient if name in gradients else gradient
        return {
            name: gradient.coalesce() if gradient.is_sparse else gradient
            for name, gradient in gradients.items()
        }

    def _count_micro_batches(self, row_count: int) -> int:
        recipe = self.recipe
        if not (recipe.micro_batch and recipe.has_micro_batches):
            return 1
        return math.ceil(row_count / max(1, row_count * recipe.micro_batch // recipe.batch_size))

    def _backpropagate(self, inputs: Tensor, targets: Tensor, penalty_weight: float | None) -> Gradients:
        embedding = self.sparse_embedding
        with embedding.enable_sparse_gradient() if embedding else nullcontext():
            logits, penalty = self._predict(inputs)
        loss = _compute_summed_loss(logits.flatten(0, -2), targets)
        # Dividing by a constant gives every token the same weight, however full its batch is.
        objective = loss / self.recipe.batch_size
        if penalty is not None:
            penalty = penalty if penalty_weight is None else penalty * penalty_weight
            objective = objective + penalty
        parameters = get_trainable_parameters(self.model)
        gradients = torch.autograd.grad(objective, list(parameters.values()), allow_unused=True)
        with torch.no_grad():
            self.loss.add_(loss)
            if penalty is not None:
                self.aux_loss.add_(penalty.sum())
        return {
            name: gradient.coalesce()
            if embedding and name == embedding.name and gradient.is_sparse
            else gradient.to_dense()
            for name, gradient in zip(parameters, gradients, strict=True)
            if gradient is not None
        }

    def _predict(self, inputs: Tensor) -> tuple[Tensor, Tensor | None]:
        if not self.uses_bfloat16:
            return self.network.forward(inputs)
        with torch.autocast(self.network.device.type, torch.bfloat16):
            logits, penalty = self.network.forward(inputs)
        return logits.float(), penalty

    @torch.no_grad()
    def apply_gradients(self, gradients: Gradients, rates: Tensor) -> None:
        lr, weight_decay, average_weight = rates.unbind()
        self.optimizer_state.update_parameters(self.model, gradients, lr, weight_decay)
        self.average.update_means(self.model, average_weight)

    def pop_losses(self) -> tuple[float, float]:
        """Return the sums of the loss and of the auxiliary loss, and zero them. It waits for the device."""
        sums = self.loss.item(), self.aux_loss.item()
        self.loss.zero_()
        self.aux_loss.zero_()
        return sums

    def finish(self) -> None:
        """Prepare the model for scoring: apply deferred weight decay, the weight average and max norms."""
        self.eval()
        if self.sparse_embedding:
            self.sparse_embedding.apply_pending_decay()
        self.average.copy_to(self.model)
        self.network.apply_max_norms()

    def get_state(self) -> dict[str, dict[str, Tensor]]:
        """Return all tensors that a step changes."""
        return {"model": self.network.get_weights(), **self._get_auxiliary_tensors()}

    def restore_state(self, state: Mapping[str, Mapping[str, Tensor]]) -> None:
        self.network.load_weights(state["model"])
        for key, group in self._get_auxiliary_tensors().items():
            for name, tensor in group.items():
                tensor.copy_(state[key][name])

    def _get_auxiliary_tensors(self) -> dict[str, dict[str, Tensor]]:
        return {"optimizer": self.optimizer_state.get_tensors(), "average": self.average.get_tensors()}

    def describe_tensor(self, name: str) -> str:
        """Describe one of this module's tensors in terms that the model's author knows."""
        owner, _, path = name.partition(".")
        if owner == "optimizer_state":
            return f"the optimizer's state for {unescape_name(path).rpartition('.')[0]}"
        if owner == "average":
            return f"the average of {unescape_name(path)}"
        return path or "the loss"


def _compute_summed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    if not targets.is_floating_point():
        return cross_entropy(logits, targets, ignore_index=-1, reduction="sum")
    # A masked token has a logit of -inf, and 0 * -inf is NaN.
    return -torch.where(targets > 0, targets * logits.log_softmax(1), 0).sum()
