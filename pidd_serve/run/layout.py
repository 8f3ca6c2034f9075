"""Where things are in a run's directory."""

from __future__ import annotations

import os
from pathlib import Path

from pidd_serve.errors import BadStoreError, UsageError
from pidd_serve.options import StrPath
from pidd_serve.run.moved import read_note
from pidd_serve.store.schema import RESTORE, log_of


class Layout:
    def __init__(self, dir: StrPath) -> None:
        if not os.fspath(dir):  # An unset variable, most likely. It would name the current directory.
            raise UsageError("The path of the run's directory is empty. Give one, such as runs/demo.")
        self.dir = Path(os.path.abspath(dir))
        self.work = self.dir / "work"
        self.tmp = self.dir / "tmp"
        self.home = self.dir / "home"  # The `HOME` of the harness's children.
        self.private_home = self.dir / "private"  # A `HOME` for unconfined processes that have no other.
        self.incoming = self.dir / "incoming"  # Uploads that are not yet in `work`.
        self.lock = self.dir / "owner.lock"
        self.supervisor_lock = self.dir / "supervisor.lock"
        self.token = self.dir / "token"
        self.token_link = self.dir / "token-file"  # Points to the token file that the run was last served with.
        self.store = self.dir / "store" / "run.sqlite"
        self.seen = self.dir / "store.seen"  # How far the store had come. Outside store/, which may be put back.
        self.moved = self.dir / "store.moved"  # Where `move` has taken it.
        self.arriving = self.dir / ".arriving"  # Here a copy is built, if this directory was there before it.
        self.receipt = self.dir / ".arrived"  # It stands until the command that brought the copy has finished.
        self.children = self.store.with_name("children.json")
        # A new run's store is built as `draft`, and `creating` stands until it has its real name.
        self.draft = self.store.with_name("draft.sqlite")
        self.creating = self.store.with_name("creating.json")

    def has_run(self) -> bool:
        """Whether a run has been created here. Raises if there are signs of one, but no store."""
        try:
            # Looked at in the reverse of the order in which they appear, since a run may be created meanwhile.
            signs = _exists(self.lock) or (_exists(self.work) and _exists(self.tmp))
            signs = signs or _exists(log_of(self.store))
            creating = _exists(self.creating)
            if _exists(self.store):
                return True
        except OSError as error:
            raise BadStoreError(f"Cannot read {self.dir}: {error.strerror}. Run this as the run's owner.") from None
        self.check_in_place()
        if signs and not creating:
            raise BadStoreError(
                f"The run in {self.dir} has lost its store: {self.store} is missing. "
                f"{RESTORE}, or remove the directory to start afresh."
            )
        return False

    def check_in_place(self) -> None:
        """Refuse a directory whose run or host has been moved away, or has not wholly come."""
        if os.path.exists(self.arriving):
            raise BadStoreError(
                f"A backup, restore or move to {self.dir} is under way. If it was cut, repeat that command."
            )
        if note := read_note(self.moved):
            raise note.refusal(self.dir)

    def outlasts_move(self, path: Path) -> bool:
        """Whether an entry of this directory stays when the run or the host in it is moved."""
        stay = self.lock.name, self.supervisor_lock.name, self.moved.name, "host.lock", "lost+found"
        return path.name in stay or path.is_socket()


def _exists(path: Path) -> bool:
    """From Python 3.14 `Path.exists` hides every error, and a run that we may not read would pass for none."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
