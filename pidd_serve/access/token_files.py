"""Token files: one root token a line, of which the first signs and is the one that clients send."""

from __future__ import annotations

import os
import stat
from pathlib import Path
from typing import Final

from pidd_serve.access.secrets import new_secret
from pidd_serve.access.tokens import split_tokens
from pidd_serve.errors import UsageError
from pidd_serve.options import StrPath
from pidd_serve.util import system

_MAX_TOKEN_CHARS: Final = 4096
_MAX_FILE_BYTES: Final = 65536


def tokens_for(path: StrPath | None, *, create: bool = False) -> tuple[str, ...]:
    """The tokens in `path`, if there is a path. With `create`, a file that is missing is made first."""
    if path is None:
        return ()
    if create and not os.path.lexists(path):
        _write_token(Path(path))
    return _read_tokens(path)


def read_token(path: StrPath) -> str:
    """The file's first token."""
    return _read_tokens(path)[0]


def read_start(path: StrPath, max_bytes: int) -> tuple[bytes | None, int]:
    """A file's first bytes, or None if it is no regular file, and its mode."""
    # Without O_NONBLOCK, opening a named pipe would hang before we could refuse it.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        mode = os.fstat(file.fileno()).st_mode
        return file.read(max_bytes) if stat.S_ISREG(mode) else None, mode


def _read_tokens(path: StrPath) -> tuple[str, ...]:
    try:
        data, mode = read_start(path, _MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the token file {path}: {error.strerror}. Check --token-file.") from None
    if data is None:
        raise UsageError(f"The token file {path} is not a regular file. Put the token in one.")
    if mode & (0o037 if _is_credential(path) else 0o077):
        raise UsageError(
            f"Other users have access to the token file {path} (mode {mode & 0o777:o}). Run chmod 600 on it."
        )
    tokens = split_tokens(data.decode("utf-8", "replace"))
    if not tokens:
        raise UsageError(f"The token file {path} is empty. Put a token in it, from `openssl rand -hex 32` say.")
    if len(data) > _MAX_FILE_BYTES:
        raise UsageError(f"The token file {path} is over {_MAX_FILE_BYTES} bytes. Check --token-file.")
    if len(tokens) > 1 and any(token.startswith("#") for token in tokens):
        raise UsageError(
            f"The token file {path} has a line that starts with #. It cannot hold comments, since every line is a "
            "root token. Remove that line."
        )
    if not all(map(_is_token, tokens)):
        raise UsageError(
            f"The token file {path} must hold one token a line: up to {_MAX_TOKEN_CHARS} printable ASCII characters "
            "without spaces, saved as UTF-8."
        )
    return tokens


def _is_token(line: str) -> bool:
    return len(line) <= _MAX_TOKEN_CHARS and line.isascii() and line.isprintable() and " " not in line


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
