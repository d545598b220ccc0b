"""Reading commits from git. Nothing here writes to the repository, its index or its working tree."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from charbench.errors import InputError

_LOG_FORMAT = "--format=%H%n%P%n%cI%n%s"
_SUBMODULE_MODE = "160000"


@dataclass(frozen=True)
class Commit:
    id: str
    parents: tuple[str, ...]
    date: str  # ISO 8601
    subject: str


@dataclass(frozen=True)
class Repository:
    root: Path

    @classmethod
    def discover(cls, directory: Path) -> Repository:
        try:
            return cls(
                Path(cls(directory)._run_git("rev-parse", "--show-toplevel").removesuffix("\n")).resolve()
            )
        except InputError as error:
            raise InputError(f"run this inside the git repository of your models ({error})") from None

    def resolve_commit(self, revision: str) -> Commit:
        try:
            commit_id = self._run_git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except InputError:
            is_shallow = self._run_git("rev-parse", "--is-shallow-repository").strip() == "true"
            advice = "; this clone is shallow, so try `git fetch --unshallow`" if is_shallow else ""
            raise InputError(f"{revision!r} names no commit in {self.root}{advice}") from None
        return self._read_log("--max-count=1", commit_id.strip())[0]

    def list_commits(self, base: Commit, last: Commit) -> list[Commit]:
        """Return the commits that `last` has and `base` lacks, each after its parents."""
        return self._read_log("--topo-order", "--reverse", f"{base.id}..{last.id}")

    def find_merge_base(self, first: Commit, second: Commit) -> Commit | None:
        """Return the best common ancestor, or None if the two histories are unrelated."""
        try:
            return self.resolve_commit(self._run_git("merge-base", first.id, second.id).strip())
        except InputError:
            return None

    def rank_bisection_points(self, bad: str, good: Iterable[str]) -> list[str]:
        """Return the ids of the ancestors of `bad` that no `good` commit has, `git bisect`'s choice first."""
        revisions = [bad, *(f"^{commit}" for commit in good), "--"]
        ranked = [
            line.split()[0] for line in self._run_git("rev-list", "--bisect-all", *revisions).splitlines()
        ]
        if not ranked:
            return []
        # `--bisect-all` breaks ties in another way, and `--bisect` would add an unfinished bisection's refs.
        variables = self._run_git("rev-list", "--bisect-vars", *revisions)
        return sorted(ranked, key=lambda commit: commit not in variables)

    def get_remote_url(self, remote: str) -> str:
        return self._run_git("config", "--get", f"remote.{remote}.url").strip()

    def is_ancestor(self, first: Commit, second: Commit) -> bool:
        return not self._read_log("--max-count=1", f"{second.id}..{first.id}")

    def has_uncommitted_changes(self) -> bool:
        """Return True if the working tree differs from HEAD."""
        return bool(self._run_git("status", "--porcelain"))

    def list_files(self, commit: Commit | None) -> list[Path]:
        """Return the tracked files of `commit`, or of the working tree for None, relative to the root."""
        if commit:
            return [path for _, path in self._list_entries("ls-tree", "-r", "-z", commit.id)]
        paths = [path for _, path in self._list_entries("ls-files", "-z", "--stage")]
        return [path for path in paths if (self.root / path).is_file()]

    def list_untracked(self, *, ignored: bool) -> list[Path]:
        """Return the files and directories that git ignores, or else the untracked files that it does not."""
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")
        entries = self._run_git("status", *options).split("\0")
        return [Path(entry[3:]) for entry in entries if entry.startswith("!!" if ignored else "??")]

    def partition_submodules(self, commit: Commit) -> tuple[list[Path], list[Path]]:
        """Return the submodules that are in the working tree as they are in `commit`, and the others."""
        entries = self._list_entries("ls-files", "-z", "--stage")
        unchanged: list[Path] = []
        changed: list[Path] = []
        for path in (path for mode, path in entries if mode == _SUBMODULE_MODE):
            options = ("--name-only", "--ignore-submodules=untracked", commit.id, "--", f":(literal){path}")
            (changed if self._run_git("diff-index", *options) else unchanged).append(path)
        return unchanged, changed

    def export(self, commit: Commit, directory: Path, index_file: Path) -> None:
        """Write the files of `commit` to `directory` via `index_file`, as `git archive` may omit some."""
        environment = {"GIT_INDEX_FILE": str(index_file)}
        directory.mkdir()
        self._run_git("-c", "core.splitIndex=false", "read-tree", commit.id, environment=environment)
        self._run_git(f"--work-tree={directory}", "checkout-index", "--all", environment=environment)

    def _list_entries(self, *arguments: str) -> list[tuple[str, Path]]:
        """Return the mode and the path of each entry that `ls-tree` or `ls-files --stage` prints."""
        entries = filter(None, self._run_git(*arguments).split("\0"))
        return [(entry.partition(" ")[0], Path(entry.partition("\t")[2])) for entry in entries]

    def _read_log(self, *arguments: str) -> list[Commit]:
        entries = self._run_git("log", "-z", "--no-show-signature", _LOG_FORMAT, *arguments, "--").split("\0")
        fields = (entry.split("\n", 3) for entry in entries if entry)
        return [Commit(id, tuple(parents.split()), date, subject) for id, parents, date, subject in fields]

    def _run_git(self, *arguments: str, environment: dict[str, str] | None = None) -> str:
        try:
            completed = subprocess.run(
                ["git", "--no-optional-locks", *arguments],
                cwd=self.root,
                env={**os.environ, **(environment or {})},
                capture_output=True,
                check=False,
            )
        except FileNotFoundError:
            raise InputError("git is not installed") from None
        if completed.returncode:
            raise InputError(f"git: {completed.stderr.decode(errors='replace').strip()}")
        return os.fsdecode(completed.stdout)
