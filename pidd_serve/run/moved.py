"""The note that `move` leaves in a run's or a host's old directory, so that nothing starts afresh there."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from pidd_serve.errors import BadStoreError
from pidd_serve.protocol.codec import decode, encode
from pidd_serve.util import system


class Moved(NamedTuple):
    to: str
    staging: str | None = None  # Where it was built. None once the move is finished.

    def write(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.new")
        draft.unlink(missing_ok=True)
        with open(draft, "x") as file:
            file.write(f"{encode(self._asdict())}\n")
        draft.chmod(0o644)
        system.sync_path(draft)
        draft.rename(path)
        system.sync_path(path.parent)

    def refusal(self, dir: Path) -> BadStoreError:
        if self.staging:
            return BadStoreError(
                f"{dir} is being moved. If that was cut, finish it: `pidd-serve move {dir} {self.to}`."
            )
        return BadStoreError(f"{dir} was moved to {self.to}. Use it there, or remove this directory to start afresh.")


def read_note(path: Path) -> Moved | None:
    try:
        return Moved(**decode(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError) as error:
        raise BadStoreError(f"Cannot read {path}, which says where a move went ({error}). Check that file.") from None
