"""`t.attach`. It is a step, so a replay does not look for the file again."""

from __future__ import annotations

import asyncio
import os
from pathlib import Path

from pidd_serve.errors import BadValueError
from pidd_serve.protocol.attachments import checked_path
from pidd_serve.run import work_files
from pidd_serve.store.tx import Tx
from pidd_serve.turns.replay.passes import Pass


async def attach(pass_: Pass, given: str) -> str:
    """Returns the file's path, relative to `work/` and with no link in it."""
    path = await asyncio.to_thread(_synced, pass_.context.state.layout.work, given)

    # It is noted with the turn, since a replay does not come here again, nor into a step that has called it.
    def note(tx: Tx) -> None:
        if pass_.is_running() and path not in (attached := pass_.turn.notes.setdefault("attached", [])):
            attached.append(path)
            tx.save(pass_.turn)

    await pass_.context.store.commit(note)
    return path


def _synced(work: Path, given: str) -> str:
    """An answer that is on disk must not name a file that is not."""
    with work_files.found(work, given) as entry:
        file = work_files.open_regular(entry)
        try:
            os.fsync(file)
        finally:
            os.close(file)
        path = entry.path
    for each in (path, *path.parents[:-1]):
        with work_files.walked(work, each, repr(given)) as entry:
            os.fsync(entry.directory)
    return checked_path(str(path))


def path_text(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise BadValueError(f"t.attach needs the path of a file in work/, not {type(path).__name__}.")
    return os.fsdecode(path)
