"""What a door needs when its harness can run commands. A run with none loads nothing of the sandbox."""

from __future__ import annotations

import os
from pathlib import Path

from pidd_serve.access.token_files import tokens_for
from pidd_serve.door.app import App
from pidd_serve.door.child_kinds import child_kinds, confined_kinds
from pidd_serve.errors import UsageError
from pidd_serve.http.guard import Guard
from pidd_serve.options import Options, StrPath
from pidd_serve.run.layout import Layout
from pidd_serve.util import system


def guard_commands(
    guard: Guard, dir: StrPath, app: App, options: Options, *, shared: bool
) -> tuple[Guard, StrPath | None]:
    """The guard and the token file to use, once the run is claimed. `shared`: other users may be able to connect."""
    _settle_own_home(dir)
    kinds = child_kinds(app)
    if kinds or getattr(app.hook, "runs_commands", False):
        system.hide_from_children()
        # A confined child may reach the door, directly or through a proxy, but it cannot read the token.
        if (shared or kinds & confined_kinds(options)) and options.token_file is None:
            token_file = Layout(dir).token
            return Guard(tokens_for(token_file, create=True), options.allow_origin), token_file
    return guard, options.token_file


def _settle_own_home(dir: StrPath) -> None:
    """If this process's `HOME` is in the run, make it `private/`: a model can write in the other directories there.

    Whatever the app starts inherits our `HOME`, and would run the start-up files that it finds in it.
    """
    layout, home = Layout(dir), os.environ.get("HOME")
    ours = (layout.work, layout.tmp, layout.home, layout.private_home)
    if home and any(Path(os.path.realpath(home)).is_relative_to(os.path.realpath(each)) for each in ours):
        layout.private_home.mkdir(0o700, exist_ok=True)
        os.environ["HOME"] = str(layout.private_home)


def check_sandbox(dir: StrPath, app: App, options: Options) -> dict[str, str]:
    """Raise `UsageError` if the app's children cannot be confined as asked. Returns fields for the start-up line."""
    kinds = child_kinds(app)
    confined = kinds & confined_kinds(options)
    if kinds and not confined and options.network == "off":
        raise UsageError("--network off holds only for confined commands, and this run has none. Add --sandbox on.")
    if not confined:
        return {"sandbox": "off"} if kinds else {}
    from pidd_serve.harnesses.sandbox.sandbox import Sandbox

    gaps = Sandbox(Layout(dir), options).check()
    fields = {"sandbox": ",".join(sorted(confined)), "network": options.network}
    if kinds - confined:
        fields["unconfined"] = ",".join(sorted(kinds - confined))
    if gaps:
        fields["sandbox_lacks"] = f"on this system a confined command can still {'; '.join(gaps)}"
    return fields
