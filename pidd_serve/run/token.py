"""Finds the token of a run from its directory."""

from __future__ import annotations

import contextlib
from pathlib import Path

from pidd_serve.options import StrPath
from pidd_serve.run.layout import Layout


def find_token_file(dir: StrPath) -> Path | None:
    """An instance links `token-file` to the file that it was given, or else writes a `token` if it needs one."""
    layout = Layout(dir)
    for path in (layout.token_link, layout.token):
        # The run's user can aim the link anywhere, and must not get root to send somebody else's token.
        with contextlib.suppress(OSError):
            if path.stat().st_uid == layout.dir.stat().st_uid:
                return path
    return None
