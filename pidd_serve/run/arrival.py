"""How a backup, a restore or a move comes to its destination: whole, or not in a state to be opened.

It is built in a staging directory beside the destination, and renamed. A destination that exists already may be a
mount point, so then it is built inside, and its entries are lifted one by one while no open is allowed.

A receipt comes with it, and stays until the command is about to exit. So a command that is repeated after a kill
tells its own work from a directory that it must not touch.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Iterator

from pidd_serve.errors import UsageError
from pidd_serve.options import StrPath
from pidd_serve.run import creation
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import DirectoryLock
from pidd_serve.run.moved import read_note
from pidd_serve.run.root import Root
from pidd_serve.run.trees import Owner
from pidd_serve.util import system


class Arrival:
    def __init__(self, source: StrPath, dest: StrPath, key: object = None) -> None:
        """Tries that have the same `key` share a staging directory, and each clears up after the last."""
        self.source, self.place = (
            Layout(os.path.realpath(Layout(source).dir)),
            Layout(os.path.realpath(Layout(dest).dir)),
        )
        here, there = self.source.dir, self.place.dir
        if there.is_relative_to(here):
            raise UsageError(f"{there} is inside {here}, which is to be copied. Choose a directory outside it.")
        name = hashlib.sha256(repr((there.name, key)).encode()).hexdigest()[:16]
        self.staging = Layout(self.place.arriving / name if there.is_dir() else there.with_name(f".arriving-{name}"))
        self._receipt = os.fsencode(here) + b"\n"

    @property
    def has_landed(self) -> bool:
        """Whether a try that was cut has got so far that only `land` is left."""
        try:
            return self.place.receipt.read_bytes() == self._receipt
        except (FileNotFoundError, NotADirectoryError):
            return False

    def owner(self) -> Owner | None:
        """The user who will serve it, where the destination shows that."""
        root = Root.of_run(self.place.dir)
        with contextlib.suppress(FileNotFoundError):
            found = (root.dir if root else self.place.dir).stat()
            return Owner(found.st_uid, found.st_gid) if found.st_uid else None
        return None

    @contextlib.contextmanager
    def building(self) -> Iterator[Layout]:
        """Gives the empty staging directory, and removes it again if the block fails."""
        self.check_free()
        staging, lock = self.staging, DirectoryLock(self.staging)
        try:
            for leftover in staging.dir.iterdir():
                creation.remove(leftover)
            yield staging
            staging.receipt.write_bytes(self._receipt)
            system.sync_path(staging.receipt)
            system.sync_path(staging.dir)
            self.check_free()
        except BaseException:
            with contextlib.suppress(OSError):
                creation.remove(staging.dir)
                self.place.arriving.rmdir()
            raise
        finally:
            lock.release()

    def check_free(self) -> None:
        place = self.place
        if not os.path.lexists(place.dir):
            return
        if not place.dir.is_dir():
            raise UsageError(f"{place.dir} already exists, and is no directory. Choose a new directory.")
        strangers = {path for path in place.dir.iterdir() if path.name != "lost+found"}
        if (note := read_note(place.moved)) and not note.staging:  # What has left may come back.
            strangers = {path for path in strangers - {place.token, place.token_link} if not place.outlasts_move(path)}
        if place.arriving in strangers:
            strangers = strangers - {place.arriving} | {*place.arriving.iterdir()} - {self.staging.dir}
        if strangers:
            raise UsageError(
                f"{place.dir} already exists, and holds {min(strangers).name!r}. Nothing is ever overwritten: "
                "give a new or empty directory, or move that one aside."
            )

    def land(self) -> None:
        place, staging = self.place, self.staging
        if not self.has_landed:
            self.check_free()
        if staging.dir.parent == place.arriving:
            self._lift()
        elif staging.dir.exists():
            staging.dir.rename(place.dir)
        system.sync_path(place.dir)
        with contextlib.suppress(PermissionError):  # A parent that we may not read has not changed.
            system.sync_path(place.dir.parent)

    def _lift(self) -> None:
        place, staging = self.place, self.staging
        if staging.dir.exists():
            order = {staging.receipt: 0, staging.store.parent: 2}  # A run can be opened as soon as it has a store.
            for path in sorted(staging.dir.iterdir(), key=lambda path: order.get(path, 1)):
                path.rename(place.dir / path.name)
                system.sync_path(place.dir)
            staging.dir.rmdir()
        place.moved.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            place.arriving.rmdir()

    def finish(self) -> None:
        """The very last step of a command."""
        if self.has_landed:
            self.place.receipt.unlink()
