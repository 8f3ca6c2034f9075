"""One run's sandbox: which children it confines, what they are told, and how they start."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Final, NamedTuple, TypeVar

from pidd_serve.door.child_kinds import ChildKind, confined_kinds
from pidd_serve.harnesses.sandbox import landlock, programs
from pidd_serve.harnesses.sandbox.home import link_allowed
from pidd_serve.harnesses.sandbox.kernel import Kernel, Limits, without_new_privileges
from pidd_serve.harnesses.sandbox.paths import is_within, is_within_any
from pidd_serve.harnesses.sandbox.places import Places
from pidd_serve.options import Options
from pidd_serve.run.layout import Layout

T = TypeVar("T")

_MOVES_PART_OF_HOME: Final = re.compile(r"XDG_(CONFIG|DATA|CACHE|STATE)_HOME|XDG_RUNTIME_DIR")
_REFUSED: Final = re.compile(r"permission denied|operation not permitted|EACCES|EPERM", re.IGNORECASE)
_OFFLINE: Final = re.compile(
    r"resolve host|name resolution|EAI_AGAIN|ENOTFOUND|(n't|not|failed to|unable to) connect|connection error"
    r"|fetch failed",
    re.IGNORECASE,
)


class _Rules(NamedTuple):
    """A rule holds for a file, not for its name, so these are good while no name changes in the `directories`."""

    limits: Limits
    directories: dict[str, int | None]


class Sandbox:
    def __init__(self, layout: Layout, options: Options) -> None:
        self._layout, self._options = layout, options
        self._places = Places(layout, options)
        self._rules: dict[object, _Rules] = {}

    def confines(self, kind: ChildKind) -> bool:
        return kind in confined_kinds(self._options)

    def check(self) -> list[str]:
        """Raise `UsageError` if no child can be confined as asked. Returns what this kernel cannot keep one from."""
        gaps = self._kernel.gaps
        self._places.check()
        return gaps

    def environment(self, kind: ChildKind, env: Mapping[str, str]) -> dict[str, str]:
        """`env`, with the directories that this kind of child may use. Raises `OSError` if one cannot be made."""
        layout, writable = self._layout, self._places.writable
        confined = self.confines(kind)
        # A confined child could not use such a directory outside, and an unconfined one must not trust one inside.
        env = {
            name: value
            for name, value in env.items()
            if not _MOVES_PART_OF_HOME.fullmatch(name) or is_within_any(os.path.realpath(value), writable) == confined
        }
        if confined:
            env["TMPDIR"] = str(layout.tmp)
            if os.geteuid() == 0:  # Root's tar gives each file its old owner, and fails without the capability.
                env.setdefault("TAR_OPTIONS", "--no-same-owner")
        if confined or not self.is_outside(env.get("HOME")):
            # An MCP server may be unconfined beside a confined `bash`. Any other child has the run to itself.
            home = layout.private_home if kind == "mcp" and not confined else layout.home
            home.mkdir(0o700, exist_ok=True)
            env["HOME"] = str(home)
        return env

    def is_outside(self, home: str | None) -> bool:
        """Whether a `HOME` is one that an unconfined child can keep."""
        if not home:
            return False
        real = os.path.realpath(home)
        return not is_within(real, os.path.realpath(self._layout.dir)) and not is_within_any(
            real, self._places.writable
        )

    def start(
        self, kind: ChildKind, command: Sequence[str], env: Mapping[str, str], cwd: Path, spawn: Callable[[], T]
    ) -> T:
        """Call `spawn`, which starts a process for `command`, under the limits of that kind of child."""
        if not self.confines(kind):
            return without_new_privileges(spawn) if kind == "bash" else spawn()
        link_allowed(self._layout.home, [*self._options.allow_read, *self._options.allow_write])
        # What a model has written must never decide what is allowed.
        limits = self._limits(command[:1] if kind == "bash" else command, env, str(cwd))
        return self._kernel.confined(spawn, limits)

    def hint(self, output: str) -> str:
        """If a confined child's output tells of a refusal, which flag would allow it. Otherwise empty."""
        offline = self._options.network == "off"
        files = "The operator can allow a path with --allow-read PATH or --allow-write PATH"
        if _REFUSED.search(output):
            return (
                "The sandbox may have refused this: it allows writing in the working directory, $HOME and $TMPDIR, "
                f"and reading those and the system's files{', and no network' if offline else ''}. {files}"
                f"{', the network with --network on' if offline else ''}, or everything with --sandbox off."
            )
        if offline and _OFFLINE.search(output):
            return "The sandbox has no network. The operator can allow it with --network on."
        return ""

    @functools.cached_property
    def _kernel(self) -> Kernel:
        return Kernel(network=self._options.network == "on")

    def _limits(self, command: Sequence[str], env: Mapping[str, str], cwd: str) -> Limits:
        key = (*command, cwd, *map(env.get, programs.VARIABLES))
        known = self._rules.get(key)
        if known and all(_changed_at(path) == then for path, then in known.directories.items()):
            return known.limits
        self.check()
        ruleset, listed = landlock.Ruleset(self._kernel.landlock_version), set()
        directories: dict[str, int | None] = {}
        for path, rights in self._places.rules(command, env, cwd):
            if (parent := os.path.dirname(path)) not in directories:
                directories[parent] = _changed_at(parent)
            if rights == landlock.LIST_ALONE:
                listed.add(path)
            else:
                ruleset.allow(path, rights)
        limits = Limits(ruleset, self._places.writable, os.path.realpath(self._layout.tmp), listed)
        self._rules[key] = _Rules(limits, directories)
        return limits


def _changed_at(directory: str) -> int | None:
    try:
        return os.stat(directory).st_ctime_ns
    except OSError:
        return None
