"""The training hyperparameters of a model."""

from dataclasses import dataclass, field, fields
from typing import Annotated, Literal

from msgspec import Meta

from charbench import limits
from charbench.contract import Value
from charbench.schema.flags import define_flag

BUILT_IN_SCHEDULES = ("constant", "step", "linear", "cosine", "wsd")

_DEFAULT_WARMUPS: dict[str, float | str] = {"linear": 0.02, "cosine": 0.05, "wsd": "50steps"}
_DEFAULT_COOLDOWN = 0.4


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of one training.

    A field made by `define_flag` is also a flag, a config key, and an option after a model's name. Give a new
    field a default, so that stored results still load.
    """

    optimizer: str = define_flag("The optimizer: sgd, adamw, muon or one from a plugin.", "NAME")
    lr: float = define_flag("The peak learning rate.", "RATE", accepts=Annotated[float, Meta(gt=0, le=1e38)])
    weight_decay: float = define_flag(
        "Decoupled weight decay. Biases and gains get none.",
        "RATE",
        accepts=Annotated[float, Meta(ge=0, le=1e6)],
    )
    batch_size: int = define_flag(
        "How many characters are predicted in one step.", "N", accepts=Annotated[int, Meta(ge=1, le=2**20)]
    )
    schedule: str = define_flag(
        "How the rate changes: constant; step, which drops it to a tenth for the last quarter; linear or "
        "cosine, which lower it to 0 or to a tenth; wsd, which holds it and then lowers it to 0, so that a "
        "larger budget can continue from a smaller one; or a plugin's schedule.",
        "NAME",
    )
    average: float = define_flag(
        "Score the mean of the weights over this last fraction of training, such as 0.3.",
        "FRACTION",
        default=0.0,
        accepts=Annotated[float, Meta(ge=0, le=1)],
    )
    clip: float = define_flag(
        "Scale the gradient down wherever its norm is above this. Default: no clipping.",
        "NORM",
        default=0.0,
        accepts=Annotated[float, Meta(ge=0, le=1e6)],
    )
    head_scale: float = define_flag(
        "Multiply the last layer's initial weights by this. 0.1 gives a very short run a better start.",
        "FACTOR",
        default=1.0,
        accepts=Annotated[float, Meta(ge=0, le=1e6)],
    )
    pool: str = define_flag(
        "For lists: train on all the characters that follow the same prefix of an item in train, or the same "
        "context of the model, and not on one of them. It takes fewer steps.",
        default="none",
        accepts=Literal["none", "prefix", "context"],
    )
    piece: int | None = define_flag(
        "For running text: how many characters long the pieces are that a sequence model trains on. "
        "Default: the block.",
        "N",
        default=None,
        accepts=Annotated[int, Meta(ge=1, le=limits.MAX_CONTEXT)],
    )
    warmup: float | str | None = define_flag(
        "How long the rate rises from 0: a fraction of the budget, or a length such as 100steps. Default: "
        "0.02 for linear, 0.05 for cosine, 50steps for wsd, and else 0.",
        "FRACTION|Nsteps",
        default=None,
        accepts=Annotated[float, Meta(ge=0, lt=1)] | Annotated[str, Meta(pattern=r"^[0-9]{1,9}steps$")],
    )
    cooldown: float | None = define_flag(
        "For wsd: the last fraction of the budget, in which the rate falls to 0. Default: 0.4.",
        "FRACTION",
        default=None,
        accepts=Annotated[float, Meta(gt=0, le=1)],
    )
    ema: float = define_flag(
        "Score an exponential moving average of the weights, which decays by this a step, such as 0.99.",
        "DECAY",
        default=0.0,
        accepts=Annotated[float, Meta(ge=0, lt=1)],
    )
    micro_batch: int | None = define_flag(
        "How many characters are in one forward pass, to save memory. The update stays the batch's.",
        "N",
        default=None,
        accepts=Annotated[int, Meta(ge=1, le=2**20)],
    )
    init: str | None = define_flag(
        "Start from the weights of this stored run, whose alphabet must include the data's.",
        "RUN",
        default=None,
    )
    keep: str = define_flag(
        "Which weights to score. best selects them on val, so the verdicts use test. Default: final.",
        default="final",
        accepts=Literal["final", "best"],
    )
    optimizer_options: dict[str, Value] = field(default_factory=dict, hash=False)  # those that the user set

    def __post_init__(self) -> None:
        """Fill in the schedule's defaults, which stored recipes without these fields have used too."""
        if self.warmup is None:
            object.__setattr__(self, "warmup", _DEFAULT_WARMUPS.get(self.schedule, 0.0))
        object.__setattr__(self, "cooldown", (self.cooldown or _DEFAULT_COOLDOWN) if self.is_wsd else None)

    @property
    def is_averaged(self) -> bool:
        return bool(self.average or self.ema)

    @property
    def has_micro_batches(self) -> bool:
        return self.micro_batch is not None and self.micro_batch < self.batch_size

    @property
    def is_wsd(self) -> bool:
        return self.schedule == "wsd"

    @property
    def warmup_steps(self) -> int | None:
        """The length of the warm-up, or None if it is a fraction of the budget."""
        if isinstance(self.warmup, str):
            return int(self.warmup.removesuffix("steps"))
        return None if self.warmup else 0

    @property
    def shared_fraction(self) -> float:
        """The first fraction of a training whose steps are also those of any larger budget."""
        if self.cooldown is None or self.warmup_steps is None or self.keep == "best":
            return 0.0
        return 1 - max(self.cooldown, self.average)


RECIPE_SETTINGS = tuple(setting.name for setting in fields(Recipe) if "flag" in setting.metadata)
"""The names of the `Recipe` fields that a user may set."""
