"""The distributions that a repository's tree declares, and those that are installed for a Python."""

import configparser
import re
import subprocess
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

_SETUP_NAME = re.compile(r"""\bsetup\(.*?\bname\s*=\s*["']([\w.-]+)["']""", re.DOTALL)


@dataclass(frozen=True)
class Project:
    """A distribution as its build files declare it. Its paths are relative to the repository's root."""

    name: str  # normalized
    directory: Path
    version: str = "0"
    entry_points: dict[str, str] = field(default_factory=dict)  # of the group `charbench`
    package_directories: dict[str, Path] = field(default_factory=dict)  # setuptools' `package-dir`


@dataclass(frozen=True)
class Installation:
    """An installed distribution."""

    distribution: metadata.Distribution
    name: str  # normalized
    source_directory: Path | None  # None unless it was installed from a local directory
    is_editable: bool

    @cached_property
    def site_directory(self) -> Path:
        """The directory on `sys.path` that it is installed in."""
        return Path(str(self.distribution.locate_file(""))).resolve()

    def list_copied_files(self) -> list[Path]:
        """Return the files that the installer copied from the project, relative to `site_directory`."""
        files = [] if self.is_editable else map(Path, self.distribution.files or ())
        return [
            file
            for file in files
            if file.parts[0] != ".." and not file.parts[0].endswith(("-info", ".pth"))
            if "__pycache__" not in file.parts
        ]

    def list_modules(self) -> set[str]:
        """Return the dotted names of its modules, or of the top-level ones if it is editable."""
        modules = {".".join(file.parts) for file in self.list_copied_files() if file.suffix == ".py"}
        top_level = (self.distribution.read_text("top_level.txt") or "").split() if self.is_editable else ()
        return {module.removesuffix(".py").removesuffix(".__init__") for module in modules} | set(top_level)


def read_projects(tree: Path, files: Iterable[Path]) -> list[Project]:
    """Return the projects among `files`, the nearest to the root first. Unreadable ones are left out."""
    readers = {"pyproject.toml": _read_pyproject, "setup.cfg": _read_setup_cfg, "setup.py": _read_setup_py}
    projects: dict[str, Project] = {}
    for file in sorted(
        (file for file in files if file.name in readers), key=lambda path: (len(path.parts), path)
    ):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, configparser.Error):
            project = readers[file.name]((tree / file).read_text(encoding="utf-8"), file.parent)
            projects.setdefault(project.name, project)
    return list(projects.values())


def _read_pyproject(text: str, directory: Path) -> Project:
    document = tomllib.loads(text)
    project = document["project"]
    package_directories = document.get("tool", {}).get("setuptools", {}).get("package-dir", {})
    return Project(
        _normalize_name(project["name"]),
        directory,
        project.get("version", "0"),
        project.get("entry-points", {}).get("charbench", {}),
        {package: directory / path for package, path in package_directories.items() if package},
    )


def _read_setup_cfg(text: str, directory: Path) -> Project:
    parser = configparser.ConfigParser()
    parser.read_string(text)
    return Project(_normalize_name(parser["metadata"]["name"]), directory)


def _read_setup_py(text: str, directory: Path) -> Project:
    return Project(_normalize_name(_SETUP_NAME.findall(text)[0]), directory)


def list_installations(python: str) -> list[Installation]:
    """Return what is installed for `python`, or nothing if it does not start, which its side then reports."""
    command = [python, "-P", "-c", "import json, sys; print('\\n' + json.dumps(sys.path))"]
    try:
        output = subprocess.run(command, capture_output=True, check=True).stdout
    except OSError, subprocess.CalledProcessError:
        return []
    installations = []
    for distribution in metadata.distributions(path=msgspec.json.decode(output.splitlines()[-1])):
        with suppress(OSError, ValueError, KeyError, TypeError):  # its metadata is damaged
            origin = msgspec.json.decode(distribution.read_text("direct_url.json") or "{}")
            is_local = "dir_info" in origin and urlsplit(origin["url"]).scheme == "file"
            source = Path.from_uri(origin["url"]).resolve() if is_local else None
            is_editable = origin.get("dir_info", {}).get("editable", False)
            name = _normalize_name(distribution.name)
            installations.append(Installation(distribution, name, source, is_editable))
    return installations


def _normalize_name(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
