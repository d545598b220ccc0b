"""Measure how much faster a device trains in charbench than in a plain eager loop. This takes a few minutes.

python scripts/measure_device.py [DEVICE]
"""

import sys
import tempfile
from statistics import median

import charbench
from charbench.testing.timing import make_reference_loop

REFERENCE_BATCH_SIZE = 32
MODELS = ("mlp", "hierarchical", "wavenet")


def main(device: str, out: str) -> None:
    def measure_speeds(*models: str, **settings: object) -> dict[str, float]:
        results = charbench.run(models, device=device, seeds=1, tune=0, out=out, quiet=True, **settings)
        if not results.ok:
            sys.exit(results.render())
        return {f"{row.model}, {row.engine}": row.train_tokens_per_s or 0 for row in results.rows}

    ((name, speed),) = measure_speeds("hierarchical", recipe="lecture", budget="5000steps").items()
    reference_speed = REFERENCE_BATCH_SIZE / median(make_reference_loop(device)() for _ in range(20))
    print(
        f"the lecture's recipe ({name}): {speed:,.0f} tok/s, {speed / reference_speed:.1f} "
        "times the plain loop"
    )
    for engine in ("eager", "compiled"):
        for name, speed in sorted(measure_speeds(*MODELS, engine=engine, budget="2epochs").items()):
            print(f"{name}: {speed:,.0f} tok/s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1] if sys.argv[1:] else "cuda", directory)
