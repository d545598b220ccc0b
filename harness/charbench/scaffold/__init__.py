"""Writing the project of `bench new-plugin`: the files of `template/`, with their placeholders filled in."""

import re
import sys
from importlib.resources import files
from pathlib import Path
from string import Template

from charbench.api.inspection import list_plugins
from charbench.errors import InputError
from charbench.scaffold.source_url import find_source_url
from charbench.storage.files import write_atomic
from charbench.testing.gates import assert_gates, get_torch_release


def write_plugin(directory: Path) -> tuple[str, Path]:
    """Write a plugin project into `directory`. Return the model's name and its source file."""
    name = directory.name.removeprefix("charbench-")
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]*[A-Za-z0-9])?", name):
        raise InputError(f"{name!r} cannot name a package: use letters, digits, - and _, and a letter first")
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f"{directory} exists already; choose another name")
    if name in list_plugins().models.list_names() or name.lower() in ("models", "sequence", "testing"):
        raise InputError(f"the name {name!r} is reserved or belongs to an installed model; choose another")
    module = "charbench_" + name.lower().replace("-", "_")
    source = directory / module / "__init__.py"
    destinations = {
        "model.txt": source,
        "gitignore.txt": directory / ".gitignore",
        "workflow.txt": directory / ".github" / "workflows" / "charbench.yml",
        "pyproject.txt": directory / "pyproject.toml",
        "readme.txt": directory / "README.md",
        "test_model.txt": directory / "tests" / "test_model.py",
        "test_speed.txt": directory / "perf" / "test_speed.py",
    }
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    placeholders = {
        "name": name,
        "module": module,
        "python": python,
        "torch": get_torch_release(),  # the version that its gates are accepted with
    }
    placeholders["source"] = find_source_url() or ""
    for template, path in destinations.items():
        text = (files(__name__) / "template" / template).read_text(encoding="utf-8")
        write_atomic(path, Template(text).substitute(placeholders).encode())
    assert_gates([name], {"plugin": source}, directory / "tests" / "baselines" / "gates.json", accept=True)
    return name, source
