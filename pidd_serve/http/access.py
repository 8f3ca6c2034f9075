"""What a door needs when its harness can run commands."""

from __future__ import annotations

from pidd_serve.access.token_files import tokens_for
from pidd_serve.door.app import App
from pidd_serve.harnesses.sandbox.kinds import confined_kinds
from pidd_serve.harnesses.sandbox.startup import child_kinds, settle_own_home
from pidd_serve.http.guard import Guard
from pidd_serve.options import Options, StrPath
from pidd_serve.run.layout import Layout
from pidd_serve.util import system


def guard_commands(
    guard: Guard, dir: StrPath, app: App, options: Options, *, shared: bool
) -> tuple[Guard, StrPath | None]:
    """The guard and the token file to use, once the run is claimed. `shared`: other users may be able to connect."""
    settle_own_home(dir)
    kinds = child_kinds(app)
    if kinds or getattr(app.hook, "runs_commands", False):
        system.hide_from_children()
        # A confined child may reach the door, directly or through a proxy, but it cannot read the token.
        if (shared or kinds & confined_kinds(options)) and options.token_file is None:
            token_file = Layout(dir).token
            return Guard(tokens_for(token_file, create=True), options.allow_origin), token_file
    return guard, options.token_file
