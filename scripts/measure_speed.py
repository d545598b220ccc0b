"""Measure the timings of docs/performance.md, each relative to a reference loop timed before and after it.

python scripts/measure_speed.py [DATA FLAGS]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean, median
from time import perf_counter
from typing import Any

import torch

import charbench
from charbench.measure.sampling import Sampler, SamplingOptions
from charbench.testing.timing import make_reference_loop

MODELS = ("ngram", "bigram", "mlp", "hierarchical", "wavenet")
FASTEST_CONFIG = Path(__file__).parents[1] / "results" / "reference" / "fastest.toml"
PUBLISHED_STEPS, REFERENCE_BATCH_SIZE = 200_000, 32


def time_reference_run() -> float:
    return PUBLISHED_STEPS * median(make_reference_loop()() for _ in range(60))


def time_call(work: Callable[[], Any]) -> tuple[Any, float]:
    started = perf_counter()
    return work(), perf_counter() - started


def run_bench(
    *arguments: str, data: Sequence[str] = sys.argv[1:]
) -> tuple[list[dict[str, Any]], float, float]:
    """Return the table's rows, the command's seconds, and the seconds of a reference run."""
    command = [sys.executable, "-m", "charbench", "run", *arguments, *data, "--format", "json"]
    before = time_reference_run()
    process, seconds = time_call(lambda: subprocess.run(command, capture_output=True, check=True))
    return json.loads(process.stdout)["rows"], seconds, fmean([before, time_reference_run()])


def generate_words(count: int, alphabet_size: int) -> list[str]:
    """Return words of two to four Chinese characters.

    Each character occurs, and the rest follow Zipf's law.
    """
    generator, characters = random.Random(0), [chr(0x4E00 + index) for index in range(alphabet_size)]
    weights = list(accumulate(1 / (rank + 10) for rank in range(alphabet_size)))
    starts = characters + generator.choices(characters, cum_weights=weights, k=count - alphabet_size)
    return [
        start + "".join(generator.choices(characters, cum_weights=weights, k=generator.randint(1, 3)))
        for start in starts
    ]


def measure_sampling_rate(sampler: Sampler, batch_size: int, rounds: int) -> float:
    batches, seconds = time_call(
        lambda: [sampler.sample_items(batch_size, SamplingOptions(max_length=16)) for _ in range(rounds)]
    )
    return sum(len(batch.tokens) for batch in batches) / seconds


def main(out: str) -> None:
    cases = {
        "first ever": (),
        "eager": ("--engine", "eager"),
        "warm, with --tune 0": ("--force", "--tune", "0"),
        "warm": ("--force",),
    }
    for case, flags in cases.items():
        rows, seconds, reference_seconds = run_bench(*MODELS, "--out", out, *flags)
        print(
            f"five models, {case}: {seconds:.0f} s, "
            f"{seconds / reference_seconds:.2f} of a plain run of {reference_seconds:.0f} s"
        )
    for row in rows:
        phase_seconds = {name: round(elapsed, 2) for name, elapsed in row["runs"][0]["clocks"].items()}
        rate = (row["flops"] or 0) / row["train_seconds"] / 1e9
        print(f"  {row['model']}: val {row['val_loss']:.4f}, {row['train_tokens_per_s']:.0f} tok/s")
        print(f"    {rate:.0f} GFLOP/s, {row['peak_memory'] >> 20} MB, {phase_seconds}")
        if row["model"] == "ngram":
            print(f"    fit: 1/{reference_seconds / row['train_seconds']:.0f} of a plain run")
    runs = [run["clocks"] for row in rows for run in row["runs"]]
    audits = sum(phase_seconds["audit"] for phase_seconds in runs) / sum(
        sum(phase_seconds.values()) for phase_seconds in runs
    )
    print(f"  the audits: {audits:.1%} of the runs' time")
    import_command = [sys.executable, "-c", "import torch"]
    pairs = [
        (
            run_bench(*MODELS, "--out", out)[1],
            time_call(lambda: subprocess.run(import_command, check=True))[1],
        )
        for _ in range(3)
    ]
    print(f"all stored: {median(stored / bare for stored, bare in pairs):.2f} times `import torch`")

    for model in MODELS:
        sampler = Sampler(charbench.load_model(model, out).network, 0)
        batched_rate, single_rate = (
            measure_sampling_rate(sampler, 2000, 5),
            measure_sampling_rate(sampler, 1, 200),
        )
        print(f"sampling {model}: {batched_rate / single_rate:.0f} times one item at a time")

    lecture = ("hierarchical", "--recipe", "lecture", "--budget", "20000steps", "--jobs", "1", "--out", out)
    run_bench(*lecture, "--seeds", "1")
    (row,), _, reference_seconds = run_bench(*lecture, "--force")
    ratio = row["train_tokens_per_s"] * reference_seconds / (PUBLISHED_STEPS * REFERENCE_BATCH_SIZE)
    print(f"lecture recipe: {row['train_tokens_per_s']:.0f} tok/s, {ratio:.1f} times the plain loop")
    (row,), _, reference_seconds = run_bench("--config", str(FASTEST_CONFIG), "--jobs", "1", "--out", out)
    loss, seconds = row["val_loss"], row["train_seconds"]
    print(
        f"{FASTEST_CONFIG.name}: val {loss:.4f} in {seconds:.2f} s, "
        f"1/{reference_seconds / seconds:.0f} of a plain run"
    )

    large = ("mlp:context=16:embedding=32:hidden=928:threads=1,2", "--optimizer", "adamw", "--tune", "0")
    rows, _, _ = run_bench(*large, "--budget", "1epochs", "--engine", "eager", "--jobs", "1", "--out", out)
    one_thread, two_threads = (
        row["train_tokens_per_s"] for row in sorted(rows, key=lambda row: row["threads"])
    )
    print(f"two threads on {rows[0]['params']:,} parameters: {two_threads / one_thread:.2f} times one")

    wide = Path(out, "wide.txt")
    wide.write_text("\n".join(generate_words(20_000, 5000)), encoding="utf-8")
    rows, seconds, reference_seconds = run_bench(*MODELS, "--out", out, data=("--data", str(wide)))
    print(
        f"five models on an alphabet of 5,000: {seconds:.0f} s, {seconds / reference_seconds:.2f} plain runs"
    )

    square = torch.randn(1024, 1024)
    product_seconds = min(time_call(lambda: square @ square)[1] for _ in range(20))
    print(f"peak: {2 * 1024**3 / product_seconds / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        # Start with empty caches, including that of the compiler's precompiled headers.
        os.environ.update(CHARBENCH_CACHE=directory, TMPDIR=directory, TORCHINDUCTOR_CACHE_DIR=directory)
        main(f"{directory}/results")
