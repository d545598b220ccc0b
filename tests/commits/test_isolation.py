"""The files that a side reads. A short script replaces the side, in an environment without torch."""

import json
import os
import py_compile
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from charbench.commits.git import Repository
from charbench.commits.isolation import IsolationError, isolate_side
from support import commit_files, run_git

PYPROJECT = '[project]\nname = "My.Lib"\n'
ENTRY_POINT = PYPROJECT + '[project.entry-points.charbench]\nnet = "{}"\n'
EDITABLE_HOOK = """
import sys
from importlib.util import spec_from_file_location

class Finder:
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {file!r}) if name == "mylib" else None

sys.meta_path.append(Finder)
"""
IMPORT = "from mylib.sizes import WIDTH as result"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Change to an empty working directory with a virtual environment that git ignores."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path / "repository" / ".venv", symlinks=True, scm_ignore_files={"git"})
    monkeypatch.chdir(tmp_path / "repository")
    return Path.cwd()


@pytest.fixture
def site(root):
    return Path(sysconfig.get_path("purelib", "venv", {"base": root / ".venv"}))


@pytest.fixture
def isolate(root, tmp_path_factory):
    def isolate(revision, data_paths=()):
        repository = Repository.discover(root)
        side = repository.resolve_commit(revision) if revision else None
        python = str(root / ".venv" / "bin" / "python")
        return isolate_side(python, repository, side, data_paths, tmp_path_factory.mktemp("side"))

    return isolate


def evaluate_in_side(isolation, code):
    """Return the `result` that `code` sets in that side, or the name of its exception."""
    script = (
        f"try:\n exec({code!r})\nexcept Exception as error:\n result = type(error).__name__\nprint(result)"
    )
    completed = subprocess.run(
        [isolation.repository.root / ".venv" / "bin" / "python", "-P", "-B", "-c", script],
        cwd=isolation.working_directory,
        env=os.environ | isolation.environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert not completed.stderr
    isolation.require_no_violation("the side")
    return completed.stdout.strip()


def commit_library(directory, pyproject=PYPROJECT):
    """Commit a width of 32, and leave 1 in the working tree."""
    files = {
        f"{directory}/__init__.py": "",
        f"{directory}/sizes.py": "WIDTH = 32",
        "pyproject.toml": pyproject,
    }
    commit_files("First", files)
    Path(directory, "sizes.py").write_text("WIDTH = 1")


def write_metadata(site, files=(), editable_source=None):
    metadata = site / "my_lib-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: my-lib\nVersion: 1\n")
    (metadata / "RECORD").write_text("".join(f"{file},,\n" for file in files))
    if editable_source:
        origin = {"url": editable_source.as_uri(), "dir_info": {"editable": True}}
        (metadata / "direct_url.json").write_text(json.dumps(origin))


def install_copy(site, directory, package="mylib"):
    """Install a copy whose width, 7, is that of neither side."""
    shutil.copytree(directory, site / package)
    (site / package / "sizes.py").write_text("WIDTH = 7")
    write_metadata(site, [file.relative_to(site) for file in (site / package).iterdir()])


@pytest.mark.parametrize(
    "installation", ["PYTHONPATH", "pth", "hook", "hook, renamed", "copy", "copy, renamed", "other clone"]
)
def test_each_side_imports_its_own_version_of_the_repositorys_library(
    root, site, isolate, monkeypatch, installation
):
    directory = "lib" if "renamed" in installation else "src/mylib"
    mapping = '[tool.setuptools.package-dir]\nmylib = "lib"' if installation == "copy, renamed" else ""
    commit_library(directory, PYPROJECT + mapping)
    match installation.partition(",")[0]:
        case "PYTHONPATH":
            monkeypatch.setenv("PYTHONPATH", str(root / "src"))
        case "pth":
            (site / "lib.pth").write_text(str(root / "src"))
        case "hook":
            (site / "hook.py").write_text(EDITABLE_HOOK.format(file=str(root / directory / "__init__.py")))
            (site / "hook.pth").write_text("import hook")
        case "copy":
            install_copy(site, directory)
        case "other clone":
            run_git("clone", ".", "../clone")
            Path("../clone/src/mylib/sizes.py").write_text("WIDTH = 7")
            (site / "lib.pth").write_text(str(root.parent / "clone" / "src"))
            write_metadata(site, editable_source=root.parent / "clone")
    assert [evaluate_in_side(isolate(side), IMPORT) for side in ("HEAD", None)] == ["32", "1"]


def test_a_directory_that_a_plugin_adds_to_the_path_is_redirected(root, isolate):
    commit_library("src/mylib")
    assert (
        evaluate_in_side(isolate("HEAD"), f"import sys; sys.path.append({str(root / 'src')!r}); {IMPORT}")
        == "32"
    )


@pytest.mark.parametrize("is_installed", [False, True])
def test_each_side_imports_its_own_plugin_from_a_namespace_package(site, isolate, is_installed):
    commit_library("src/acme/nets", ENTRY_POINT.format("acme.nets.sizes"))
    (site / "acme").mkdir()
    (site / "acme" / "other.py").touch()
    if is_installed:
        install_copy(site, "src/acme/nets", "acme/nets")
    code = "import acme.other; from acme.nets.sizes import WIDTH as result"
    assert [evaluate_in_side(isolate(side), code) for side in ("HEAD", None)] == ["32", "1"]


def test_a_commit_is_imported_by_its_own_entry_points_and_layout(isolate):
    commit_files("First", {"pyproject.toml": ENTRY_POINT.format("old"), "src/old/__init__.py": "AGE = 1"})
    run_git("rm", "-r", "src")
    commit_files("Renamed", {"pyproject.toml": ENTRY_POINT.format("young"), "young.py": "AGE = 2"})
    code = "import importlib.metadata as m; result = m.entry_points(group='charbench')['net'].load().AGE"
    assert [evaluate_in_side(isolate(side), code) for side in ("HEAD~1", "HEAD")] == ["1", "2"]


@pytest.mark.parametrize("installation", ["pth", "copy"])
def test_a_commit_cannot_import_a_package_that_was_added_later(root, site, isolate, installation):
    commit_files("Empty", {"pyproject.toml": PYPROJECT})
    commit_library("src/mylib")
    if installation == "pth":
        (site / "lib.pth").write_text(str(root / "src"))
    else:
        install_copy(site, "src/mylib")
    assert evaluate_in_side(isolate("HEAD~1"), IMPORT) == "ModuleNotFoundError"


def test_an_installed_copy_whose_source_cannot_be_located_is_refused(site, isolate):
    commit_library("lib")
    install_copy(site, "lib")
    with pytest.raises(IsolationError, match=r"mylib/__init__\.py in an installed copy"):
        evaluate_in_side(isolate("HEAD"), IMPORT)


def test_relative_paths_resolve_to_the_commits_files_or_to_shared_ones(root, isolate, monkeypatch):
    commit_files("First", {"config": "32", "sub/config": "16", ".gitignore": "cache/\n*.bin\n"})
    commit_files("Second", {"config": "1", "sub/config": "1", "sub/added": ""})
    Path("cache").mkdir()
    for name in ("cache/table", "sub/weights.bin", "../outside", "sub/untracked"):
        Path(name).write_text("shared")
    monkeypatch.chdir("sub")
    side = isolate("HEAD~1")
    names = ["../config", "config", "../cache/table", "weights.bin", "../../outside"]
    assert (
        evaluate_in_side(side, f"result = ' '.join(open(x).read() for x in {names})")
        == "32 16" + 3 * " shared"
    )
    assert evaluate_in_side(side, "import os; result = sorted(os.listdir())") == "['config', 'weights.bin']"


def test_untracked_files_are_linked_on_request_but_never_code_or_binaries(root, isolate):
    commit_files("First", {".gitignore": "*.so"})
    for name in ("vocabulary.txt", "helper.py", "kernel.so"):
        Path(name).touch()
    side = isolate("HEAD")
    assert side.checkout.link_untracked_files() == [Path("vocabulary.txt")]
    assert side.checkout.link_untracked_files() == []
    assert {path.name for path in side.tree.root.glob("[!.]*")} == {"vocabulary.txt"}


def test_a_directory_that_is_ignored_now_keeps_the_commits_files(root, isolate):
    commit_files("First", {"assets/config": "32"})
    run_git("rm", "-r", "--cached", "assets")
    commit_files("Ignore it", {".gitignore": "assets/", "assets/config": "1", "assets/large": "shared"})
    code = "result = open('assets/config').read() + open('assets/large').read()"
    assert evaluate_in_side(isolate("HEAD~1"), code) == "32shared"


@pytest.mark.parametrize(
    "code",
    [
        "open('{root}/sizes.py')",
        "import os; os.open(b'{root}/sizes.py', os.O_RDONLY)",
        "open('link')",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'open(\"link\")'], stderr=-3)",
        "from importlib.machinery import SourceFileLoader as L; L('x', '{root}/sizes.py').get_code('x')",
    ],
    ids=["absolute", "os.open", "symbolic link", "subprocess", "cached bytecode"],
)
def test_opening_a_tracked_file_of_the_working_tree_is_refused_even_if_the_error_is_caught(
    root, isolate, code
):
    Path("link").symlink_to(root / "sizes.py")
    commit_files("First", {"sizes.py": "WIDTH = 32", ".gitignore": "__pycache__"})
    py_compile.compile("sizes.py")
    code = code.format(root=root) + "; result = 'read'"
    with pytest.raises(IsolationError, match=r"opens sizes\.py in the working tree"):
        evaluate_in_side(isolate("HEAD"), code)
    assert evaluate_in_side(isolate(None), code) == "read"


def test_the_data_file_is_shared_although_it_is_tracked(root, isolate):
    commit_files("First", {"items.txt": "old"})
    Path("items.txt").write_text("new")
    path = str(root / "items.txt")
    assert evaluate_in_side(isolate("HEAD", [path]), f"result = open({path!r}).read()") == "new"


def test_a_submodule_is_shared_only_while_it_is_unchanged(root, site, isolate, monkeypatch):
    Path("vendor").mkdir()
    monkeypatch.chdir("vendor")
    commit_files("Library", {"mylib/__init__.py": "", "mylib/sizes.py": "WIDTH = 32"})
    monkeypatch.chdir(root)
    commit_files("First", {})
    (site / "lib.pth").write_text(str(root / "vendor"))
    assert evaluate_in_side(isolate("HEAD"), IMPORT) == "32"
    Path("vendor/mylib/sizes.py").write_text("WIDTH = 1")
    assert evaluate_in_side(isolate("HEAD"), IMPORT) == "ModuleNotFoundError"


def test_the_environments_own_sitecustomize_still_runs(site, isolate):
    commit_files("First", {})
    (site / "sitecustomize.py").write_text("import sys; sys.customized = True")
    assert evaluate_in_side(isolate("HEAD"), "import sys; result = sys.customized") == "True"


@pytest.mark.parametrize("new", ["HEAD", None])
def test_a_commit_of_charbench_that_cannot_run_a_side_is_refused(isolate, new):
    commit_files("Early", {"harness/charbench/__init__.py": ""})
    commit_files("Later", {"harness/charbench/api/side.py": "AGE = 2"})
    assert evaluate_in_side(isolate(new), "from charbench.api.side import AGE as result") == "2"
    with pytest.raises(IsolationError, match="from before `bench regress`"):
        isolate("HEAD~1")
