"""The CI workflows that `forge init --ci` writes."""

import json
import re
import shlex
from importlib.metadata import distribution
from pathlib import Path
from typing import Literal
from urllib.parse import unquote, urlsplit

from minijinja import Environment

from forge.protocol.errors import Code, ForgeError
from forge.protocol.files import File
from forge.protocol.records import Record
from forge.workspace import git
from forge.workspace.layout import Workspace
from forge.workspace.restore import follow
from forge_evolution.starter import TEMPLATE

Host = Literal["github", "gitlab"]


class Workflow(Record):
    path: str
    """From the top of the repository."""
    written: bool
    notes: list[str]


def write(workspace: Workspace, host: Host, source: str) -> Workflow:
    """Keeps a file that exists."""
    if not (found := git.answer(workspace.root, "rev-parse", "--show-toplevel")):
        raise ForgeError(Code.VALIDATION, f"{workspace.root} is not in a git repository.", hint="Run `git init`.")
    top, config = Path(found), workspace.config()
    folder = workspace.root.relative_to(top).as_posix()
    keys = sorted({name for provider in config.providers.values() for name in provider.variables})
    usual = git.answer(top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    names = git.answer(top, "branch", "--format=%(refname:short)", "--list", "main", "master").split()
    branch = usual or next(iter(names), None) or git.answer(top, "branch", "--show-current") or "main"
    templates = Environment(
        block_start_string="[%",
        block_end_string="%]",
        variable_start_string="[[",
        variable_end_string="]]",
        trim_blocks=True,
        keep_trailing_newline=True,
        filters={"tojson": json.dumps},
    )
    values = {"source": source, "folder": folder, "quoted_folder": shlex.quote(f"./{folder}"), "branch": branch}
    text = templates.render_str((TEMPLATE / "ci" / f"{host}.yml").read_text(encoding="utf-8"), keys=keys, **values)

    name = "forge" if folder == "." else f"forge-{re.sub(r'[^A-Za-z0-9]+', '-', folder)}"
    notes = [f"Add {', '.join(keys)} to the repository's CI secrets."] if keys else []
    path = f".github/workflows/{name}.yml" if host == "github" else ".gitlab-ci.yml"
    if host == "gitlab" and (top / path).is_file() and b"forge-gate:" not in (top / path).read_bytes():
        path = f".gitlab/{name}.yml"
        notes.append(f"Add `local: {path}` under `include:` in .gitlab-ci.yml.")
    if source.startswith("git+file:"):
        notes.append(f"Forge is pinned to a folder of this machine. Set FORGE_SOURCE_URL in {path} to a URL for CI.")
    return Workflow(path=path, written=bool(follow(top, {}, {path: File(text.encode())}).written), notes=notes)


def pinned_source(named: str | None) -> str:
    """A git URL with a commit. Never a package name, which an index could resolve to anybody's code."""
    source = named or _installed_from()
    if not re.fullmatch(r"git\+\w+://[^\s#$]+@[0-9a-f]{40,64}", source):
        raise ForgeError(
            Code.VALIDATION,
            f"'{named}' is not a git URL with a commit."
            if named
            else "It is not known where CI can install Forge from.",
            hint="Add --source git+https://HOST/PATH.git@COMMIT, with the commit's whole id.",
        )
    return source


def _installed_from() -> str:
    origin = json.loads(distribution("pulsing-forge").read_text("direct_url.json") or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if not commit and url.startswith("file:") and (clone := Path(unquote(urlsplit(url).path), ".git")).exists():
        commit, remote = (
            git.answer(clone.parent, "rev-parse", "HEAD"),
            git.answer(clone.parent, "remote", "get-url", "origin"),
        )
        remote = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", remote)
        url = remote if "://" in remote else url
    return f"git+{re.sub(r'^(https?://)[^/]*@', lambda found: found[1], url)}@{commit}"
