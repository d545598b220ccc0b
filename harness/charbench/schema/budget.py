"""The training budget of each model: its units, parsing and formatting."""

import re
from dataclasses import dataclass
from enum import StrEnum

from charbench.errors import InputError


class BudgetUnit(StrEnum):
    EPOCHS = "epochs"
    TOKENS = "tokens"
    STEPS = "steps"
    SECONDS = "s"
    FLOPS = "flops"


_SI_PREFIXES = {"p": 1e15, "t": 1e12, "g": 1e9, "m": 1e6, "k": 1e3, "": 1.0}
_BUDGET_PATTERN = re.compile(
    r"(?P<number>(?:\d+\.?\d*|\.\d+)(?:e\d{1,2})?) ?"
    r"(?:(?P<prefix>[ptgmk]?)(?P<unit>epoch|token|step|flop)s?|s|secs?|seconds?)",
    re.ASCII,
)


@dataclass(frozen=True)
class Budget:
    amount: float
    unit: BudgetUnit

    @classmethod
    def parse(cls, text: str) -> Budget:
        match = _BUDGET_PATTERN.fullmatch(text.strip().lower())
        amount = float(match["number"]) * _SI_PREFIXES[match["prefix"] or ""] if match else 0.0
        if not match or not 0 < amount < 1e30:
            raise InputError(
                f"malformed budget {text!r}; give a positive number and a unit, "
                "such as 12epochs, 2Mtokens, 200000steps, 30s or 500Gflops"
            )
        return cls(amount, BudgetUnit(match["unit"] + "s") if match["unit"] else BudgetUnit.SECONDS)

    @property
    def has_fixed_tokens(self) -> bool:
        """True if all models with the same batch size train on the same number of tokens."""
        return self.unit not in (BudgetUnit.SECONDS, BudgetUnit.FLOPS)

    def to_token_count(self, train_tokens: int, batch_size: int, flops_per_token: float | None) -> int | None:
        """Return the number of characters to train on, for any tokenizer, or None for a time budget."""
        if self.unit is BudgetUnit.SECONDS:
            return None
        if self.unit is BudgetUnit.FLOPS:
            assert flops_per_token, "planning rejects a model whose FLOPs cannot be counted"
            return max(1, round(self.amount / flops_per_token))
        tokens_per_unit = {
            BudgetUnit.EPOCHS: train_tokens,
            BudgetUnit.TOKENS: 1,
            BudgetUnit.STEPS: batch_size,
        }[self.unit]
        return max(1, round(self.amount * tokens_per_unit))

    def __str__(self) -> str:
        prefixes = _SI_PREFIXES if self.unit in (BudgetUnit.TOKENS, BudgetUnit.FLOPS) else {}
        prefix = next((prefix for prefix, factor in prefixes.items() if self.amount >= factor), "")
        return f"{self.amount / _SI_PREFIXES[prefix]:.12g}{prefix.upper()}{self.unit}"
