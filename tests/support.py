"""Shared test code: data, models built in this process, and running the command."""

import json
import os
import random
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pytest
import torch

import warm
from charbench.contract import Kind, ModelPlugin
from charbench.data.context_window import ContextWindow
from charbench.data.layouts import SequenceLayout
from charbench.data.split import split_items, split_text
from charbench.plugins.registry import load_plugin
from charbench.plugins.sources import find_sources
from charbench.schema.spec import DataForm
from charbench_models.names import names

ROOT = Path(__file__).parents[1]
FIXTURES = Path(__file__).parent / "fixtures"
NAMES = random.Random(0).sample(names(), 4000)
COMMAND = [sys.executable, "-m", "charbench"]
QUICK_FLAGS = ("--data", "items.txt", "--budget", "10steps", "--samples", "20", "--tune", "0")
RESUMABLE_FLAGS = ("--plugin", FIXTURES / "resumable.py", "--data", "items.txt", "--budget", "300steps")
RESUMABLE_FLAGS += ("--samples", "0", "--tune", "0", "--seeds", "1")
HOSTILE_ITEMS = ["<script>alert(1)</script>", "=1+1", "a|b", "50%_&", "$x^$", "北京"]
HOSTILE_NAME = "_<img/src=x/onerror=alert(1)></script>$^$"
WHOLE_ITEMS = SequenceLayout(ContextWindow(4096, stride=None))
MODELS = ("ngram", "bigram", "mlp", "hierarchical", "wavenet", "gru", "lstm", "transformer", "gpt")
MODELS += ("llama", "deltanet")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@cache
def make_corpus(count=400):
    return split_items(NAMES[:count], "distinct").corpus


@cache
def make_dialogue(characters=20_000):
    """Return a synthetic dialogue of `characters` characters, in which one long line recurs."""
    generator, speeches = random.Random(1), []
    refrain = "and so the long day ends, as all the days before it did."
    while sum(map(len, speeches)) < characters:
        lines = [" ".join(generator.choices(NAMES[:40], k=generator.randint(3, 6))) + "," for _ in range(2)]
        last_line = refrain if generator.random() < 0.4 else "said the naïve 猫."
        speeches.append("\n".join([generator.choice(["ONE:", "TWO:"]), *lines, last_line, "\n"]))
    return "".join(speeches)[:characters]


@cache
def make_text_corpus():
    return split_text(make_dialogue(), "in order").corpus


@cache
def load_installed(category):
    return {
        name: entry
        for source in find_sources()
        for name, entry in getattr(load_plugin(source), category).items()
    }


def make_builder(model, data=None, kind="window", register=None, window=(32, 16), **options):
    """Return a `ModelBuilder` of an installed model's name or a factory. `window` is (block, stride)."""
    from charbench.training.model_builder import ModelBuilder

    data = data or make_corpus()
    plugin = (
        load_installed("models")[model]
        if isinstance(model, str)
        else ModelPlugin("toy", model, Kind(kind), **register or {})
    )
    block, stride = window if data.form is DataForm.TEXT else (None, None)
    return ModelBuilder.from_corpus(plugin, options, data, block=block, stride=stride)


def create_trainer(network, data=None, steps=20, engine="eager", limit=None, **settings):
    """Return a `Trainer`, or a `CountFitter` for a count model. `settings` are those of the recipe."""
    from charbench.schema.recipe import Recipe
    from charbench.training.budget import TrainingLimit
    from charbench.training.engines.selection import EngineRequest
    from charbench.training.learners import create_learner
    from charbench.training.timers import PhaseTimer
    from charbench.training.trainer import TrainerConfig

    defaults = {"optimizer": "muon", "lr": 0.01, "weight_decay": 0.05, "batch_size": 64, "schedule": "linear"}
    recipe = Recipe(**defaults | settings)
    optimizer, limit = (
        load_installed("optimizers")[recipe.optimizer],
        limit or TrainingLimit(steps * recipe.batch_size),
    )
    config = TrainerConfig(optimizer, recipe, limit, recipe.batch_size, EngineRequest(engine))
    return create_learner(network, (data or make_corpus()).train, lambda: config, PhaseTimer())


def train_network(network, data=None, steps=20, engine="eager", **settings):
    """Train `network`, and return the engine that was used and the training intervals."""
    trainer = create_trainer(network, data, steps, engine, **settings)
    return trainer.engine, list(trainer.train())


def check_model(model, data=None, **builder_options):
    """Run the checks of `bench check` in this process. Raise its failures and return its warnings."""
    from charbench.worker import check as checking

    data = data or make_corpus()
    builder = make_builder(model, data, **builder_options)
    checked = checking.run_check(builder, load_installed("optimizers")["muon"], data, "cpu")
    checking.verify_check(builder, data, checked)
    return checked.warnings


def compute_loss(network, part, batch_size=None):
    from charbench.measure.scoring import compute_split_loss

    return compute_split_loss(network, part, batch_size)


def run_bench(*arguments, status=0, env=None, real_process=False, command=COMMAND, **options):
    """Run `bench` with `arguments`, assert its exit `status`, and return the completed process.

    The command is forked from a preloaded process where possible (see `warm`), unless `real_process` is set.
    """
    arguments, environment = list(map(str, arguments)), {**os.environ, **(env or {})}
    if real_process or options.keys() - {"cwd", "preexec_fn"} or not warm.can_run(env or {}):
        completed = subprocess.run(
            [*command, *arguments],
            capture_output=True,
            encoding="utf-8",
            env=environment,
            timeout=400,
            check=False,
            **options,
        )
    else:
        completed = warm.Command(arguments, environment, **options).wait()
    assert completed.returncode == status, completed.stdout + completed.stderr
    return completed


def start_bench(*arguments):
    """Start `bench` in the background, forked from a preloaded process."""
    return warm.Command(list(map(str, arguments)), dict(os.environ))


def run_to_table(*arguments, **options):
    return json.loads(run_bench("run", *arguments, "--format", "json", **options).stdout)


def run_to_rows(*arguments, **options):
    return {row["variant"]: row for row in run_to_table(*arguments, **options)["rows"]}


def get_usage_error(*arguments, **options):
    """Run a command that must exit with 2, and return its single line of stderr."""
    completed = run_bench(*arguments, status=2, **options)
    assert completed.stdout == ""
    (line,) = completed.stderr.splitlines()
    return line


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.02)


def install_plugin(directory, name, code, entry_points=None):
    """Install a distribution below `directory`, and return the environment variables that expose it."""
    metadata_directory = directory / "site" / f"{name}-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(entry_points or f"[charbench]\n{name} = {name}\n")
    (directory / "site" / f"{name}.py").write_text(code)
    return {"PYTHONPATH": str(directory / "site")}


def install_mock_device(directory):
    """Return the environment variables with which torch has the device `mock`."""
    code = (FIXTURES / "mock_device.py").read_text()
    site = install_plugin(directory, "mock_device", code, "[torch.backends]\nmock = mock_device:install\n")
    return site | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}


def run_git(*arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    completed = subprocess.run(["git", *identity, *arguments], capture_output=True, text=True, check=True)
    return completed.stdout.strip()


def commit_files(subject, files):
    """Commit `files` in the working directory, initializing git if needed. Return the commit's id."""
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    run_git("init", "--initial-branch=main")
    run_git("add", "--all")
    run_git("commit", "--allow-empty", "--message", subject)
    return run_git("rev-parse", "HEAD")


def assert_preserved(actual, stored, path="the document"):
    """Assert that `actual` has every value of `stored`. A later release may have added keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert key in actual, f"{path} has lost {key}"
            assert_preserved(actual[key], value, f"{path}.{key}")
    elif isinstance(stored, list):
        for index, (actual_element, stored_element) in enumerate(zip(actual, stored, strict=True)):
            assert_preserved(actual_element, stored_element, f"{path}[{index}]")
    else:
        assert actual == stored, path
