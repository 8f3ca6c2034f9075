"""Keeps keys out of the run's `home/`, where codex-acp would save them and every copy of the run would get them.

No link is followed, so whatever the user has allowed from their own home is left alone.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Final

_LOGIN: Final = "auth.json"
_MAX_LOGIN_BYTES: Final = 1 << 16
_SNAPSHOTS: Final = "shell_snapshots"


def remove_login(home: Path, keys: Iterable[str]) -> None:
    """Only one that holds one of these keys. The agent goes on with the copy in its memory."""
    with contextlib.suppress(OSError), _codex_directory(home) as directory:
        with open(os.open(_LOGIN, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb", 0) as file:
            saved = file.read(_MAX_LOGIN_BYTES) or b""
        if any(b'"%s"' % os.fsencode(key.strip()) in saved for key in keys):
            os.unlink(_LOGIN, dir_fd=directory)


def prevent_snapshots(home: Path) -> None:
    """A snapshot is a script that sets every variable. The setting that turns them off misses the agent's helper
    threads, so a file takes the place of their directory, and commands run without one."""
    with contextlib.suppress(OSError), _codex_directory(home) as directory:
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(_SNAPSHOTS, dir_fd=directory).st_mode):  # Opening a pipe would never return.
                shutil.rmtree(_SNAPSHOTS, dir_fd=directory)
        os.close(os.open(_SNAPSHOTS, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory))


@contextlib.contextmanager
def _codex_directory(home: Path) -> Iterator[int]:
    directory = os.open(home / ".codex", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield directory
    finally:
        os.close(directory)
