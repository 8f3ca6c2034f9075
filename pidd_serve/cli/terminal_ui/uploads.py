"""The files of `send --attach`."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from typing import TYPE_CHECKING

from pidd_serve.errors import ConflictError, UnknownOutcomeError, UsageError
from pidd_serve.protocol.attachments import UPLOADS

if TYPE_CHECKING:
    from pidd_serve.client import DoorClient


def upload_path(file: str) -> str:
    """Where a file goes in the run. Its content decides, so it replaces no other, and a repeated input is the same."""
    try:
        if os.path.exists(file) and not os.path.isfile(file):
            raise UsageError(f"--attach needs a regular file, and {file} is not one.")
        with open(file, "rb") as opened:
            digest = hashlib.file_digest(opened, "sha256").hexdigest()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Check --attach.") from None
    name = re.sub("[\x00-\x1f\x7f\ud800-\udfff\ufffd]", "_", os.path.basename(file))
    return f"{UPLOADS}{digest[:16]}/{name}"


async def upload_all(door: DoorClient, files: dict[str, str]) -> None:
    """`files` has each local file by its path in the run."""
    for path, file in files.items():
        # A chat token cannot send a file twice. If that one is not its own, the submit says so.
        with contextlib.suppress(ConflictError, UnknownOutcomeError):
            await door.upload(path, file)
