"""Where things are in a host's directory, and what a run may be called."""

from __future__ import annotations

import fcntl
import os
import re
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from pidd_serve.errors import BadRequestError, HeldError, UsageError
from pidd_serve.options import StrPath
from pidd_serve.run.layout import Layout
from pidd_serve.run.lock import make_directories

NAME_PATTERN: Final = "[A-Za-z0-9][A-Za-z0-9._@-]{0,127}"
is_name: Final = re.compile(NAME_PATTERN).fullmatch


def checked_name(name: object) -> str:
    if not (isinstance(name, str) and is_name(name)):
        raise BadRequestError(
            f"{str(name)[:140]!a} cannot be a run's name. A name is 1 to 128 of A-Z a-z 0-9 . _ @ -, "
            "and starts with a letter or a digit."
        )
    return name


class Announced(NamedTuple):
    address: str | None
    at_ns: int
    alive: bool  # The host that wrote the address still serves.


class Root:
    def __init__(self, dir: StrPath) -> None:
        if not os.fspath(dir):
            raise UsageError("The path of the host's directory is empty. Give one, such as data.")
        self.dir = Path(os.path.abspath(dir))
        self.runs = self.dir / "runs"
        self.trash = self.dir / "trash"  # Runs that are being deleted.
        self.names = self.dir / "names.log"
        self.index = self.dir / "index.sqlite"
        self.index_seal = self.dir / "index.seal"  # What tells the index from a copy, and from an older one.
        self.token = self.dir / "token"
        self.address = self.dir / "address"  # Where the host last listened.
        self.lock = self.dir / "host.lock"
        self.peers = self.dir / "peers.json"  # The set that the host is one of.
        self.id = self.dir / "host.id"  # What tells this directory from the others of that set.
        self.transit = self.dir / "transit"  # Forks on their way to or from a peer.

    @classmethod
    def of_run(cls, dir: StrPath) -> Root | None:
        """The host's directory that a run is in, if it is in one."""
        root = cls(Layout(dir).dir.parent.parent)
        return root if Layout(dir).dir.parent == root.runs and root.exists() else None

    def exists(self) -> bool:
        """Whether a host has used this directory."""
        return os.path.exists(self.lock)

    def announce(self, address: str) -> BinaryIO:
        """Write down where we listen. Readers take it for a live address until the file that is returned is closed."""
        draft = self.address.with_suffix(".new")
        draft.write_text(f"{address}\n")
        file = open(draft, "rb")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        draft.replace(self.address)
        return file

    def announced(self) -> Announced:
        """It tests the address's own lock. A test of `lock` could keep out a host that starts at that moment."""
        try:
            with open(self.address) as file:
                address, at_ns = file.read().strip() or None, os.fstat(file.fileno()).st_mtime_ns
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return Announced(address, at_ns, alive=True)
                return Announced(address, at_ns, alive=False)
        except FileNotFoundError:
            return Announced(None, 0, alive=False)
        except OSError as error:
            raise UsageError(f"Cannot read {self.address}: {error.strerror}. Run this as the host's user.") from None

    def names_from(self, index: int) -> Path:
        """The log of names of a host that has left the set. To put it here is to say that this host has no run left."""
        return self.dir / f"names.from-{index}"

    def inherited_names(self) -> dict[int, Path]:
        """Those logs, by the index that each one's host had."""
        numbers = (path.name.removeprefix("names.from-") for path in self.dir.glob("names.from-*"))
        indexes = (int(number) for number in numbers if re.fullmatch("0|[1-9][0-9]*", number))
        return {index: self.names_from(index) for index in indexes}

    def index_files(self) -> list[Path]:
        return [*(Path(f"{self.index}{suffix}") for suffix in ("", "-wal", "-shm")), self.index_seal]

    def contents(self) -> list[Path]:
        """All that the host keeps here."""
        of_a_set = [self.peers, self.id, self.transit, *self.inherited_names().values()]
        return [self.runs, self.trash, self.names, *self.index_files(), self.token, self.address, self.lock, *of_a_set]

    def run(self, name: str) -> Layout:
        return Layout(self.runs / name)

    def claim(self) -> BinaryIO:
        """Make the directory if need be, and keep other hosts out of it until the file that is returned is closed."""
        if Layout(self.dir).store.exists():
            raise UsageError(f"{self.dir} is a run's directory. A host needs one of its own, and keeps runs in runs/.")
        Layout(self.dir).check_in_place()
        return self.take_lock(self.runs, self.trash)

    def take_lock(self, *needed: Path) -> BinaryIO:
        """The claim without its checks. `needed` are directories to make."""
        try:
            for each in (self.dir, *needed):
                make_directories(each, 0o700)
            lock = open(self.lock, "ab")  # noqa: SIM115
        except OSError as error:
            raise UsageError(f"Cannot use {self.dir} as a host's directory: {error.strerror}. Check it.") from None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise HeldError(f"{self.dir} has a host already. Use it, or stop it first.") from None
        return lock
