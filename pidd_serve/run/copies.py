"""Tells a run that was copied, or whose store was put back, from the original."""

from __future__ import annotations

import os
from typing import Final, Literal, TypeAlias

from pidd_serve.errors import BadStoreError
from pidd_serve.run.layout import Layout
from pidd_serve.run.witness import Progress, last_seen
from pidd_serve.store.reads import Reads
from pidd_serve.store.schema import log_of
from pidd_serve.util.births import Birth, birth_of

Cause: TypeAlias = Literal["copied", "older", "marked"]

# Where an SQLite file's header says how it is journaled, and what it says of a write-ahead log.
_JOURNAL_MODE_AT: Final = 18
_WAL: Final = b"\2"


def identity_of(layout: Layout) -> list[Birth]:
    """The directory counts too, since a copy that is made of hard links has the very same database."""
    return [birth_of(layout.store.parent), birth_of(layout.store)]


class Evidence:
    """What the files say. Gather it before the store is read, or a live run could seem older than its witness."""

    def __init__(self, layout: Layout) -> None:
        try:
            self.identity, self.seen = identity_of(layout), last_seen(layout)
        except OSError as error:
            raise BadStoreError(f"Cannot read {error.filename}: {error.strerror}. Check it and its owner.") from None
        self._layout = layout

    def cause(self, reads: Reads) -> Cause | None:
        """Why the run's next open is a restore. None for the original."""
        run = reads.run()
        if self.seen.is_marked:
            return "marked"
        if self.seen.is_copy or not self._is_original(reads):
            return "copied"
        return "older" if Progress(run.generation, reads.newest_id(), run.holder is None) < self.seen.progress else None

    def _is_original(self, reads: Reads) -> bool:
        if (recorded := reads.identity()) is None:
            return not (self._is_newer_than_its_content(reads) or self._shows_copying())
        return all(Birth(*then).same_file(now) for then, now in zip(recorded, self.identity, strict=True))

    def _is_newer_than_its_content(self, reads: Reads) -> bool:
        """For a directory that 0.1.0 has served. The first entry counts too, since the clock may have been set back."""
        run = reads.run()
        if not (run.generation and self._layout.lock.exists()):
            return False
        first = reads.entries(after=0, limit=1)
        written_ms = max(run.changed_at, reads.newest_entry_time(), *(entry["at"] for entry in first))
        return self.identity[-1].at_ns // 10**6 > written_ms

    def _shows_copying(self) -> bool:
        """A store has no identity until this release has opened it. Most ways to copy one leave a trace even so."""
        store = self._layout.store
        try:
            # `cp -a`, tar and rsync give a file a time of change from before it was made.
            if os.stat(store).st_mtime_ns < self.identity[-1].at_ns:
                return True
            if log_of(store).exists():  # It may be open in this process, and would lose its locks to our look.
                return False
            # Every store has a write-ahead log. What `VACUUM INTO` writes has none.
            with open(store, "rb", buffering=0) as file:
                return os.pread(file.fileno(), 1, _JOURNAL_MODE_AT) != _WAL
        except OSError as error:
            raise BadStoreError(f"Cannot read {store}: {error.strerror}. Check it and its owner.") from None
