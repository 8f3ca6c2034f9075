"""Token files."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import Final

from pidd_serve.access.secrets import new_secret
from pidd_serve.errors import UsageError
from pidd_serve.options import StrPath
from pidd_serve.util import system

_MAX_TOKEN_BYTES: Final = 4096


def token_for(path: StrPath | None, *, create: bool = False) -> str | None:
    """The token in `path`, if there is a path. With `create`, a file that is missing is made first."""
    if path is None:
        return None
    if create and not os.path.lexists(path):
        _write_token(Path(path))
    return read_token(path)


def read_token(path: StrPath) -> str:
    """The one token in a file that nobody else can read."""
    try:
        # Without O_NONBLOCK, opening a named pipe would hang before we could refuse it.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
            mode = os.fstat(file.fileno()).st_mode
            data = file.read(_MAX_TOKEN_BYTES + 1) if stat.S_ISREG(mode) else None
    except OSError as error:
        raise UsageError(f"Cannot read the token file {path}: {error.strerror}. Check --token-file.") from None
    if data is None:
        raise UsageError(f"The token file {path} is not a regular file. Put the token in one.")
    if mode & (0o037 if _is_credential(path) else 0o077):
        raise UsageError(
            f"Other users have access to the token file {path} (mode {mode & 0o777:o}). Run chmod 600 on it."
        )
    token = data.decode("utf-8-sig", "replace").strip()
    if not token:
        raise UsageError(f"The token file {path} is empty. Put a token in it, from `openssl rand -hex 32` say.")
    if len(data) > _MAX_TOKEN_BYTES or not (token.isascii() and token.isprintable()) or " " in token:
        raise UsageError(
            f"The token file {path} must hold one token: up to {_MAX_TOKEN_BYTES} printable ASCII characters "
            "without spaces, saved as UTF-8."
        )
    return token


def _is_credential(path: StrPath) -> bool:
    """systemd grants a credential through an ACL, which shows as the group's read bit."""
    directory = os.environ.get("CREDENTIALS_DIRECTORY")
    return bool(directory) and os.path.dirname(os.path.realpath(path)) == os.path.realpath(directory or "")


def _write_token(path: Path) -> None:
    draft = path.with_name(path.name + ".new")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600, exist_ok=False)
        draft.write_text(new_secret() + "\n")
        system.sync_path(draft)
        draft.replace(path)
        system.sync_path(path.parent)
    except OSError as error:
        raise UsageError(f"Cannot write a token to {path}: {error.strerror}. Give one with --token-file.") from None
