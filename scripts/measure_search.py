"""Measure how close the default search gets to the best rate on a fine grid, for every installed network.

    python scripts/measure_search.py OUT DATA...

Each DATA is a file or a data set's name, and runs are stored in the directory OUT. The grid's rates are a
factor of 1.41 apart. It starts with those near the searched rate, and grows until its best has a neighbour on
each side. docs/results.md has the results.
"""

import math
import sys
from typing import Any

from tabulate import tabulate

import charbench
from charbench.schema.table import Row

_BUDGETS = ("1epochs", None)  # None is the default budget
_SEEDS = 2
_TOLERANCE = 0.01


def _get_grid_rate(step: int) -> float:
    return float(f"{0.01 * 2 ** (step / 2):.3g}")


def _measure_grid_losses(searched: list[Row], settings: dict[str, Any]) -> dict[str, dict[int, float]]:
    """Return the val loss at each step of the grid, by model."""
    losses: dict[str, dict[int, float]] = {row.model: {} for row in searched}
    pending = []
    for row in searched:
        assert row.recipe
        below = math.floor(2 * math.log2(row.recipe.lr / 0.01))
        pending += [(row.model, step) for step in range(below - 1, below + 3)]
    while pending:
        variants = {f"{model}:lr={_get_grid_rate(step)}": (model, step) for model, step in pending}
        for row in charbench.run(list(variants), **settings).rows:
            model, step = variants[row.variant]
            losses[model][step] = row.val_loss or math.inf
        bests = {
            model: min(model_losses, key=model_losses.__getitem__) for model, model_losses in losses.items()
        }
        neighbours = [(model, best + offset) for model, best in bests.items() for offset in (-1, 1)]
        pending = [(model, step) for model, step in neighbours if step not in losses[model]]
    return losses


def main(out: str, *sources: str) -> None:
    gaps = []
    for data in sources:
        for budget in _BUDGETS:
            settings: dict[str, Any] = {"data": data, "budget": budget, "seeds": _SEEDS, "out": out}
            settings |= {"samples": 0, "quiet": True}
            results = charbench.run(all=True, **settings)
            searched = [row for row in results.rows if row.recipe]
            losses, lines = _measure_grid_losses(searched, settings), []
            for row in searched:
                assert row.recipe
                assert row.val_loss
                best_loss, best = min((loss, step) for step, loss in losses[row.model].items())
                gaps.append(row.val_loss - best_loss)
                lines.append(
                    [row.model, row.recipe.lr, row.val_loss, _get_grid_rate(best), best_loss, gaps[-1]]
                )
            print(f"\n{data}, {results.budgets[0]}")
            headers = ["model", "searched rate", "loss", "best rate", "loss", "gap"]
            print(tabulate(lines, headers, floatfmt=("", "g", ".4f", "g", ".4f", "+.4f")), flush=True)
    within_tolerance = sum(gap <= _TOLERANCE for gap in gaps)
    print(f"\nWithin {_TOLERANCE} of the grid's best: {within_tolerance} of {len(gaps)}")
    print(f"Mean gap: {sum(gaps) / len(gaps):.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
