"""Where things are in a run's directory."""

from __future__ import annotations

import os
from pathlib import Path

from pidd_serve.errors import BadStoreError, UsageError
from pidd_serve.options import StrPath
from pidd_serve.run.moved import read_note
from pidd_serve.store.schema import RESTORE, log_of


class _Inside:
    """A path that is built at its first use. A wake makes many layouts, and uses little of each."""

    def __init__(self, relative: str) -> None:
        self._relative = relative

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, layout: Layout, owner: type) -> Path:
        path = vars(layout)[self._name] = layout.dir / self._relative
        return path


class Layout:
    work = _Inside("work")
    tmp = _Inside("tmp")
    home = _Inside("home")  # The `HOME` of the harness's children.
    private_home = _Inside("private")  # A `HOME` for unconfined processes that have no other.
    incoming = _Inside("incoming")  # Uploads that are not yet in `work`.
    lock = _Inside("owner.lock")
    supervisor_lock = _Inside("supervisor.lock")
    token = _Inside("token")
    token_link = _Inside("token-file")  # Points to the token file that the run was last served with.
    store = _Inside("store/run.sqlite")
    seen = _Inside("store.seen")  # How far the store had come. Outside store/, which may be put back.
    moved = _Inside("store.moved")  # Where `move` has taken it.
    arriving = _Inside(".arriving")  # Here a copy is built, if this directory was there before it.
    receipt = _Inside(".arrived")  # It stands until the command that brought the copy has finished.
    children = _Inside("store/children.json")
    # A new run's store is built as `draft`, and `creating` stands until it has its real name.
    draft = _Inside("store/draft.sqlite")
    creating = _Inside("store/creating.json")

    def __init__(self, dir: StrPath) -> None:
        if not os.fspath(dir):  # An unset variable, most likely. It would name the current directory.
            raise UsageError("The path of the run's directory is empty. Give one, such as runs/demo.")
        self.dir = Path(os.path.abspath(dir))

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
