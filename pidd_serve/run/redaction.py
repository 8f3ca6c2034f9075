"""Removes a text from a parked run's store: from its rows, then from the pages and files that held them."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Final

from pidd_serve.errors import HeldError
from pidd_serve.limits import MIB, READERS_WAIT_S
from pidd_serve.protocol.secret_text import SecretText
from pidd_serve.run.layout import Layout
from pidd_serve.run.upkeep import claimed, opened_store
from pidd_serve.store import space
from pidd_serve.store.redaction import Redaction
from pidd_serve.util import system
from pidd_serve.util.tasks import poll_until

_READ_BYTES: Final = 8 * MIB
# No character takes more, escaped twice.
_MAX_BYTES_PER_CHAR: Final = 16


async def redact_parked(layout: Layout, secret: SecretText) -> int:
    """Returns how many stored values held the text. Raises `HeldError` if the run has an instance."""
    with claimed(layout):
        await _be_alone(layout, "Nothing was changed")
        seen = file_holds(layout.store, secret)
        async with opened_store(layout) as store:
            count = await store.commit(lambda tx: Redaction(tx, secret).run(seen_in_files=seen))
            # Even if no row held it: free pages may, and a redaction that was cut has left them.
            await space.rebuild(store)
        await _be_alone(layout, "The text is still in the store's old pages")
        # Litestream's copies of pages. Without them it begins again from the store.
        if (pages := layout.store.with_name(f".{layout.store.name}-litestream")).exists():
            shutil.rmtree(pages)
        system.sync_path(layout.store.parent)
    return count


def file_holds(path: Path, secret: SecretText) -> bool:
    overlap, tail = len(secret.text) * _MAX_BYTES_PER_CHAR, b""
    try:
        with path.open("rb") as file:
            while data := file.read(_READ_BYTES):
                if secret.is_in((tail + data).decode("latin-1")):
                    return True
                tail = data[-overlap:]
    except FileNotFoundError:
        pass
    return False


async def _be_alone(layout: Layout, outcome: str) -> None:
    if not await poll_until(lambda: space.fold_log(layout.store), READERS_WAIT_S):
        raise OpenElsewhereError(
            f"Another program, such as Litestream or sqlite3, has {layout.store} open, or its disk is full. "
            f"{outcome}. Stop that program or make room, and redact again."
        )


class OpenElsewhereError(HeldError):
    pass
