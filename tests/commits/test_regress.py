"""`bench regress` on real repositories. No test here depends on a measured time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import charbench
from charbench.cli.regress import command
from charbench.commits.orchestrator import resolve_commit_range
from support import commit_files, get_usage_error, run_bench, run_git

PLUGIN = """
from torch import nn
from charbench import hookimpl

def net(vocab_size):
    module = nn.Sequential(nn.Embedding(vocab_size, {width}), nn.Flatten(), nn.Linear({width}, vocab_size))
    module.context = 1
    return module

@hookimpl
def register_models(register):
    register("net", net, kind="window", rates={{"muon": {{"lr": {lr}, "weight_decay": 0.0}}}})
"""
QUICK_REGRESS_FLAGS = ("--data", "items.txt", "--budget", "10steps", "--seeds", "1", "--time-limit", "0")
PYTHONS = (sys.executable, sys.executable)


def test_each_measures_every_commit_at_the_bases_rate_and_leaves_the_repository_unchanged(project):
    base = commit_files("First", {"net.py": PLUGIN.format(width=4, lr=0.1), ".gitignore": "results/"})
    broken = commit_files("<script>Broken", {"net.py": "def"})
    Path("net.py").write_text(PLUGIN.format(width=8, lr=1e-9))
    before = run_git("status", "--porcelain"), run_git("reflog")

    limits = ("--max-params-increase", "0.1", "--max-slowdown", "0.99", "--max-loss-increase", "9")
    arguments = ("net", "--plugin", "net.py", "--base", "HEAD~1", "--each", *QUICK_REGRESS_FLAGS, *limits)
    document = json.loads(run_bench("regress", *arguments, "--format", "json", status=1).stdout)
    assert (run_git("status", "--porcelain"), run_git("reflog")) == before
    assert (document["base"], document["status"]) == (base, "regression")
    assert [change["figure"] for change in document["changes"] if change["regression"]] == ["params"]
    assert not any("recipe differs" in note for note in document["notes"])
    first, last = document["commits"]
    assert (first["commit"], last["commit"]) == (broken, "working tree")
    assert "SyntaxError" in first["error"]
    assert "params" in [step["figure"] for step in last["steps"]]

    page = Path(run_bench("report").stdout.strip()).read_text()
    assert page.count("<figure ") == 4
    assert "&lt;script&gt;Broken" in page
    assert "<script>Broken" not in page


def test_a_range_has_the_merged_commits_and_ends_with_an_edited_working_tree(project):
    base = commit_files("First", {})
    run_git("switch", "--create", "side")
    merged = commit_files("On the side", {"side.txt": ""})
    run_git("switch", "main")
    second = commit_files("Second", {"main.txt": ""})
    run_git("merge", "side", "--no-edit")
    merge = run_git("rev-parse", "HEAD")
    assert [side.id for side in resolve_commit_range(base, None, PYTHONS, True).versions] == [
        second,
        merged,
        merge,
    ]
    Path("main.txt").write_text("edited")
    assert [side.id for side in resolve_commit_range(base, None, PYTHONS, True).versions][-2:] == [
        merge,
        "working tree",
    ]
    assert [side.id for side in resolve_commit_range(base, second, PYTHONS, True).versions] == [second]


def test_a_commit_reads_its_own_library_and_config_and_shares_the_data_and_untracked_files(project):
    imports = "import mylib, pathlib\nread = lambda name: int(pathlib.Path(name).read_text())"
    plugin = imports + PLUGIN.format(width="mylib.WIDTH * read('config') * read('untracked')", lr=0.1)
    commit_files("First", {"net.py": plugin, "src/mylib.py": "WIDTH = 2", "config": "3"})
    for name, text in {"src/mylib.py": "WIDTH = 1", "config": "1", "untracked": "1"}.items():
        Path(name).write_text(text)
    Path("items.txt").write_text(Path("items.txt").read_text() + "anna\n")

    arguments = ("net", "--plugin", "net.py", "--base", "HEAD", *QUICK_REGRESS_FLAGS, "--format", "json")
    limits = ("--max-slowdown", "0.99", "--max-loss-increase", "9")
    document = json.loads(
        run_bench("regress", *arguments, *limits, env={"PYTHONPATH": str(project / "src")}).stdout
    )
    (params,) = [change for change in document["changes"] if change["figure"] == "params"]
    assert (params["base"], params["new"]) == (27 * (2 * 6 + 1), 27 * (2 * 1 + 1))
    assert any("run again with them: untracked." in note for note in document["notes"])


def test_a_base_that_opens_a_tracked_file_of_the_working_tree_is_refused(project):
    commit_files("First", {"net.py": f"open({str(project / 'config')!r})", "config": ""})
    completed = run_bench(
        "regress", "net", "--plugin", "net.py", "--base", "HEAD", *QUICK_REGRESS_FLAGS, status=2
    )
    assert "opens config in the working tree" in completed.stderr


def test_a_python_that_skips_the_redirection_is_refused(project):
    commit_files("First", {"python": f'#!/bin/sh\nexec "{sys.executable}" -E "$@"'})
    Path("python").chmod(0o755)
    with pytest.raises(charbench.InputError, match="without -E"):
        charbench.regress("mlp", base="HEAD", base_python="./python", data="absent.txt", quiet=True)


@pytest.mark.parametrize("name", ["scheduler", "columns", "label", "name", "extend"])
def test_unsupported_setting_has_no_flag_and_is_rejected_as_a_keyword(name):
    assert name not in [parameter.name for parameter in command.params]
    with pytest.raises(charbench.InputError, match=f"has no --{name}, as"):
        charbench.regress("mlp", base="main", **{name: "x"})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mlp"], "name the commit"),
        (["--base", "main"], "name a model"),
        (["mlp", "--base", "nowhere"], "'nowhere' names no commit"),
        (["mlp", "--base=--help"], "names no commit"),
        (["mlp", "--base", "main", "--bisect"], "no commit after main"),
        (["mlp", "--base", "main", "--bisect", "--each"], "choose one"),
        (["mlp", "--base", "main", "--data", "-"], "not standard input"),
        (["mlp", "--base", "main", "--tune", "5"], "auto or 0"),
        (["mlp", "--base", "main", "--max-slowdown", "5"], "0.05 means 5%"),
        (["mlp", "--base-python", "nowhere"], "neither a Python"),
    ],
)
def test_bad_input_is_refused_with_its_cause(project, arguments, cause):
    commit_files("First", {})
    assert cause in get_usage_error("regress", *arguments)


def test_running_outside_a_repository_is_a_usage_error(project):
    env = {"GIT_CEILING_DIRECTORIES": str(project.parent)}
    assert "inside the git repository" in get_usage_error("regress", "mlp", "--base", "main", env=env)


def test_base_that_does_not_run_is_an_error_rather_than_a_regression(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    completed = run_bench("regress", "mlp", "--base-python", "bare", *QUICK_REGRESS_FLAGS, status=2)
    assert "the base" in completed.stderr
    assert "No module named 'charbench'" in completed.stderr
