"""The files that git or another program runs, or takes commands from, without anyone naming them.

Changing one is as good as running a command, so it needs the same approval. A project's own sources and build files
are not among them: a command has to ask for those to be run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from pidd_serve.harnesses.model.confine import inside, load
from pidd_serve.harnesses.model.tools import ToolError
from pidd_serve.run.work_files import resolved

# Each matches a file, or a directory with all that is in it, at any depth.
_NAMES: Final = (
    # Version control, and the managers of its hooks.
    r"\.(git|hg|svn|jj|sl|bzr)|\.git(config|modules|attributes)|\.hgrc",
    r"\.(git-?hooks|husky|lefthook(-local)?)|\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.\w+|\.lintstagedrc[.\w]*",
    # Shells, and what they load on entering a directory.
    r"\.(profile|bashrc|bash_(profile|login|logout|aliases)|zsh(rc|env)|z(profile|login|logout)|t?cshrc|kshrc)",
    r"\.(envrc|direnv|ssh|config|mise)|\.?mise(\.\w+)?\.toml",
    # Editors, debuggers and coding agents.
    r"\.(vscode|idea|zed|devcontainer(\.json)?|exrc|l?vimrc|nvim(rc|\.lua)|dir-locals\.el)|[^/]*\.code-workspace",
    r"\.(gdbinit|lldbinit|pdbrc|rprofile|irbrc|ripgreprc)",
    r"\.(claude(\.json)?|codex|gemini|cursor|opencode|mcp\.json)|opencode\.jsonc?",
    # Interpreters as they start, and package managers.
    r"(site|dist)-packages|(site|user)customize(\.pyc?)?|__pycache__|pyvenv\.cfg|\.local/bin",
    r"node_modules/\.(bin|hooks)|\.(npmrc|yarnrc(\.yml)?|yarn|pnpmfile\.[cm]js|cargo|mvn)",
    # Continuous integration, at the next push.
    r"\.(github|gitea|forgejo)/(workflows|actions)|\.(gitlab-ci|travis|drone)\.yml|\.(circleci|buildkite)",
    r"jenkinsfile|(azure|bitbucket)-pipelines\.yml",
)
# Some file systems ignore case. It is compiled on first use, since that takes milliseconds which a wake should not pay.
_BY_NAME: Final = rf"(?i)(^|/)({'|'.join(_NAMES)})(/|$)"
# A line of a git configuration, which may begin with its section's name.
_SETTING: Final = re.compile(r"^[ \t]*(?:\[.*?\][ \t]*)?([\w-]+)[ \t]*=[ \t]*((?:\"[^\"\n]*\"|[^\n#;])*)", re.M)
# git's own bound on includes within includes.
_MAX_INCLUDE_DEPTH: Final = 10


def runs_by_itself(work: Path, path: Path, server_files: Sequence[str], named: str) -> bool:
    """`path` is where the path `named` leads in `work`. `server_files` are those that MCP servers start from."""
    # A program finds its file by name, even if that name is a link to an ordinary one.
    as_named = os.path.normpath(named).removeprefix(os.path.realpath(work)).removeprefix(str(work))
    if re.search(_BY_NAME, path.as_posix()) or re.search(_BY_NAME, as_named):
        return True
    # Commands are looked for on PATH, and a virtual environment's bin/ is put there.
    places = [*server_files, *filter(os.path.isabs, os.get_exec_path())]
    if any(resolved(work, place) in (path, path.parent) for place in places):
        return True
    if path.parent.name == "bin" and os.path.lexists(work / path.parent.parent / "pyvenv.cfg"):
        return True
    for parent in path.parents:
        if _is_git_directory(work / parent, path.relative_to(parent).parts):
            return True
        if any(_leads_to(work, place, path) for place in (*_named_entries(work, parent), *_used_by_git(work, parent))):
            return True
    return False


def _leads_to(work: Path, place: Path, path: Path) -> bool:
    """Whether `place` is `path`, or a directory above it other than `work` itself."""
    try:
        return resolved(work, place) in (path, *path.parents[:-1])
    except (OSError, ValueError):
        return False


def _named_entries(work: Path, directory: Path) -> list[Path]:
    return [path for path in _with_entries(work, directory) if re.search(_BY_NAME, path.name)]


def _is_git_directory(directory: Path, written: Sequence[str]) -> bool:
    """Whether it is a bare repository once the path with those parts has been written in it."""

    def has(name: str) -> bool:
        return written[0].lower() == name.lower() or os.path.lexists(directory / name)

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def _used_by_git(work: Path, top: Path) -> Iterator[Path]:
    """What a repository with its work tree at `top` runs or reads, wherever its settings and links have put that."""
    git = top / ".git"
    if not os.path.lexists(work / git):
        return
    if pointer := _text(work, git):  # A submodule or a linked work tree.
        git = top / pointer.removeprefix("gitdir:").strip()
    common = git / _text(work, git / "commondir").strip()
    # A hook is often a link to a script in the work tree.
    yield from (git, common, *_with_entries(work, common / "hooks"))
    configs, seen = {common / "config", git / "config.worktree"}, set[Path]()
    for _ in range(_MAX_INCLUDE_DEPTH):
        yield from configs
        seen |= configs
        included = set()
        for config in configs:
            for key, written in _SETTING.findall(_text(work, config)):
                value = written.replace('"', "").strip()
                if key.lower() == "hookspath":
                    yield from _with_entries(work, top / value)
                elif key.lower() == "path":
                    included.add(config.parent / value)
                else:  # A filter, an alias or a merge driver may name a script.
                    scripts = (top / word for word in re.split(r"[\s!'&|]+", value))
                    yield from (script for script in scripts if os.path.isfile(work / script))
        configs = included - seen


def _with_entries(work: Path, directory: Path) -> list[Path]:
    try:
        return [directory, *(directory / name for name in os.listdir(work / directory))]
    except (OSError, ValueError):
        return [directory]


def _text(work: Path, path: Path) -> str:
    """Empty if there is no such file in `work`."""
    try:
        with inside(work, str(path)) as entry:
            return os.fsdecode(load(entry))
    except ToolError:
        return ""
