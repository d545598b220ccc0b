"""Each command runs at least once as a user starts it: a new interpreter, and a real server if it has one.

Most other tests replace both start-ups (see `warm`), which would hide a missing import or a broken launch.
"""

import re
import shutil

import pytest

from charbench.cli import bench
from support import FIXTURES, ROOT, run_bench

# The arguments and a part of the expected output, by command. Stored results spare any training.
CASES = {
    "list": ((), "wavenet"),
    "tables": (("text",), "≤0.658±0.000"),
    "describe": (("005cca8b32f714e9",), "Receptive field: 2 tokens"),
    "sample": (("mlp", "-n", "1"), "bakenalo"),
    "eval": (("items",), "Nothing was trained"),
    "check": (("ngram", "--data", "items.txt"), "ngram"),
    "new-plugin": (("my-net",), "my-net"),
}

# Other tests run these as real processes already: their file, and a pattern of the call that does.
COVERED_ELSEWHERE = {
    "run": ("experiment/test_store.py", r'\[\*COMMAND, "run"'),
    "score": ("cli/test_models.py", r'"score",[^)]*\binput='),
    "compare": ("cli/test_run.py", r'\["compare",.*\n.*env=\{"PYTHONPROFILEIMPORTTIME"'),
    "diff": ("cli/test_diff.py", r'"csv", real_process=True'),
    "report": ("cli/test_run.py", r'\["report",.*\n.*env=\{"PYTHONPROFILEIMPORTTIME"'),
    "regress": ("plugins/test_writing.py", r"run_shell\(\s*regress\b"),
}


@pytest.mark.parametrize("command", CASES)
def test_command_succeeds_as_a_real_process(project, command):
    shutil.copytree(FIXTURES / "release-0.2.0" / "results", "results")
    arguments, expected_output = CASES[command]
    assert expected_output in run_bench(command, *arguments, real_process=True).stdout


def test_every_command_has_a_real_process_test():
    assert sorted([*CASES, *COVERED_ELSEWHERE]) == sorted(bench.commands)
    for command, (file, pattern) in COVERED_ELSEWHERE.items():
        source = (ROOT / "tests" / file).read_text(encoding="utf-8")
        assert re.search(pattern, source), f"{file} no longer runs `bench {command}` as a real process"
