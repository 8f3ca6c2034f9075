"""Finds the token of a run from its directory."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Final

from pidd_serve.options import StrPath
from pidd_serve.run.layout import Layout

_UNITS_STATE: Final = (Path("/var/lib/private"), Path("/var/lib"))
_UNITS_SETTINGS: Final = Path("/etc/pidd-serve")


def find_token_file(dir: StrPath) -> Path | None:
    """An instance links `token-file` to the file that it was given, or else writes a `token` if it needs one."""
    layout = Layout(dir)
    for path in (layout.token_link, layout.token):
        # The run's user can aim the link anywhere, and must not get root to send somebody else's token.
        with contextlib.suppress(OSError):
            if path.stat().st_uid == layout.dir.stat().st_uid:
                return path
    return _token_of_unit(layout.dir)


def _token_of_unit(dir: Path) -> Path | None:
    """A systemd unit is given a copy of its token, which is root's and goes when the run parks. This is the original.

    Only root can choose a state directory's name, so no run can lead us to another's token.
    """
    real = Path(os.path.realpath(dir))
    for state in _UNITS_STATE:
        host, run = real == state / "pidd-serve-host", real.parent == state / "pidd-serve"
        path = _UNITS_SETTINGS / ("host.token" if host else f"tokens/{real.name}")
        if (host or run) and os.access(path, os.R_OK):
            return path
    return None
