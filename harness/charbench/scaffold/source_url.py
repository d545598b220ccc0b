"""Finding a URL from which pip, on another machine, can install this charbench."""

import re
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import msgspec

from charbench.commits.git import Repository
from charbench.errors import InputError

# https://[credentials@]host/path, ssh://[user@]host/path or user@host:path
_REMOTE_URL = re.compile(
    r"(?:(?:https|ssh)://(?:[^/]*@)?|[\w.-]+@)(?P<host>[\w.-]+)[:/](?!\d+/)(?P<path>[\w./~%+-]+)", re.ASCII
)


def find_source_url() -> str | None:
    """Return the URL, without credentials, or None if the installation records no remote origin."""
    return convert_direct_url(
        msgspec.json.decode(distribution("charbench").read_text("direct_url.json") or "{}")
    )


def convert_direct_url(direct_url: dict[str, Any]) -> str | None:
    """Return the URL for the content of a `direct_url.json`. A clone stands for its last published commit."""
    url = direct_url.get("url", "")
    if "subdirectory" in direct_url:
        return None
    if direct_url.get("vcs_info", {}).get("vcs") == "git":
        return _format_git_url(url, direct_url["vcs_info"]["commit_id"])
    if "dir_info" not in direct_url:
        return _format_https_url(url)
    try:
        directory = Path.from_uri(url).resolve()
        repository = Repository.discover(directory)
        published = repository.find_merge_base(
            repository.resolve_commit("HEAD"), repository.resolve_commit("origin/HEAD")
        )
        if repository.root != directory or published is None:
            return None
        return _format_git_url(repository.get_remote_url("origin"), published.id)
    except InputError, OSError, ValueError:
        return None


def _format_git_url(remote: str, commit: str) -> str | None:
    url = _format_https_url(remote)
    return url and f"git+{url}@{commit}"


def _format_https_url(remote: str) -> str | None:
    match = _REMOTE_URL.fullmatch(remote)
    return f"https://{match['host']}/{match['path']}" if match else None
