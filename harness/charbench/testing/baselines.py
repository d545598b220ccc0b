"""Committed baselines: JSON files of {toolchain or CPU: {measurement name: value}}."""

import json
from pathlib import Path
from typing import Any

from charbench.storage.files import write_atomic


def format_accept_hint(path: Path) -> str:
    return f"If that is intended, run pytest with --charbench-accept and commit {path}."


def read_baseline(path: Path) -> dict[str, dict[str, Any]]:
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def update_baseline(path: Path, group: str, values: dict[str, Any]) -> None:
    baseline = read_baseline(path)
    baseline[group] = baseline.get(group, {}) | values
    write_atomic(path, (json.dumps(baseline, indent=2, sort_keys=True) + "\n").encode())
