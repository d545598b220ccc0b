"""Writing a plugin by following the docs."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import charbench
from charbench.scaffold.source_url import convert_direct_url
from charbench.testing.gates import get_torch_release
from support import QUICK_FLAGS, ROOT, commit_files, get_usage_error, run_bench, run_git, run_to_rows


def test_the_tutorial_runs_as_written(project):
    tutorial = (ROOT / "docs" / "plugins.md").read_text()
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", tutorial, re.DOTALL):
        Path(name).write_text(code)
    commands = [shlex.split(line) for line in re.findall(r"^bench (.*--plugin .*)$", tutorial, re.MULTILINE)]
    assert len(commands) >= 3
    for command in commands:
        quick_flags = ("--budget", "5steps", "--seeds", "1", "--tune", "0") if command[0] == "run" else ()
        assert command[1].partition(":")[0] in run_bench(*command, *quick_flags).stdout


def test_a_new_plugin_installs_and_its_workflow_passes_until_the_model_changes(project, monkeypatch):
    def run_shell(command):
        return subprocess.run(
            ["bash", "-eo", "pipefail", "-c", command], env=env, capture_output=True, text=True, check=False
        )

    run_bench("new-plugin", "my-net")
    assert "exists already" in get_usage_error("new-plugin", "my-net")
    monkeypatch.chdir("my-net")
    commit_files("First", {})
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(project / "site"),
        "CI": "true",
        "GITHUB_STEP_SUMMARY": str(project / "summary.md"),
    }
    workflow = Path(".github/workflows/charbench.yml").read_text()
    assert not re.search(r"\b(vars|secrets)\.", workflow)  # a fork's pull request gets neither
    install, tests, regress = re.findall(r"run: (.+)", workflow)
    assert "set it at the top" in run_shell(f"CHARBENCH_SOURCE=; echo {install}").stderr
    expanded = run_shell(f"CHARBENCH_SOURCE=URL; echo {install}").stdout
    assert expanded.startswith(f"pip install torch=={get_torch_release()} charbench @ URL ")
    plugin = shlex.split(install)[-1]  # charbench and torch are installed already
    assert (
        run_shell(f"pip install --no-deps --no-build-isolation --target ../site '{plugin}'").returncode == 0
    )
    assert "2 passed" in run_shell(tests).stdout

    source = Path("charbench_my_net/__init__.py")
    source.write_text(source.read_text().replace("return self.head(", "return 0 * self.head("))
    commit_files("Second", {})
    completed = run_shell(regress.replace(" --base", " --budget 30steps --seeds 1 --time-limit 0 --base"))
    assert completed.returncode == 1, completed.stderr
    assert re.match(r"\*\*Regression: .*my-net \(val loss\)", (project / "summary.md").read_text())
    assert run_git("status", "--porcelain") == ""

    shutil.copy(source, project / "site" / source)
    assert "operator_calls went from" in run_shell(f"{tests} -k costs").stdout


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        ("https://user:secret@example.org/a/b.git", "git+https://example.org/a/b.git@{}"),
        ("git@example.org:a/b.git", "git+https://example.org/a/b.git@{}"),
        ("ssh://git@example.org/a/b", "git+https://example.org/a/b@{}"),
        ("/home/me/charbench", ""),
        ('https://example.org/"${{ x }}', ""),
    ],
)
def test_the_workflows_source_is_the_published_commit_without_credentials(project, remote, expected):
    published = commit_files("Published", {})
    run_git("remote", "add", "origin", remote)
    run_git("update-ref", "refs/remotes/origin/HEAD", published)
    commit_files("Not pushed", {})
    from_clone = convert_direct_url({"url": project.as_uri(), "dir_info": {}})
    from_git = convert_direct_url({"url": remote, "vcs_info": {"vcs": "git", "commit_id": published}})
    assert from_clone == from_git == (expected.format(published) or None)


def test_the_batch_norm_mistake_keeps_a_mean_for_each_position(project):
    example = ROOT / "examples" / "batchnorm_mistake.py"
    rows = run_to_rows("mistaken", "hierarchical", "--plugin", example, *QUICK_FLAGS, "--seeds", "1")
    assert rows["mistaken"]["params"] == rows["hierarchical"]["params"]
    assert rows["mistaken"]["val_loss"] != rows["hierarchical"]["val_loss"]
    module = charbench.load_model("mistaken", plugin=example).module
    assert [tuple(level.norm.running_mean.shape) for level in module.levels] == [(4 * 68,), (2 * 68,), (68,)]
