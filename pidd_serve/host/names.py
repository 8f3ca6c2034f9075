"""The names that a host has known or deleted. The runs' directories cannot say that, so the index is rebuilt from this.

Each line is `+NAME` for a run that was created, or `-NAME` for one that was deleted. `=NAME` says that the name
has been handed to a peer, and is forgotten here. A name's last line counts.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from pidd_serve.host.group_sync import GroupSync
from pidd_serve.run.root import is_name
from pidd_serve.util import system

_SIGNS: Final = {False: "+", True: "-", None: "="}
_DELETED: Final = {sign: deleted for deleted, sign in _SIGNS.items()}


def parse_names(whole: bytes) -> dict[str, bool]:
    """For each name in these complete lines that is not forgotten, whether it is deleted."""
    return {name: deleted for name, deleted in _last_lines(whole).items() if deleted is not None}


def encode_names(deleted: Mapping[str, bool | None]) -> bytes:
    return "".join(f"{_SIGNS[gone]}{name}\n" for name, gone in deleted.items()).encode()


def _last_lines(whole: bytes) -> dict[str, bool | None]:
    lines = whole.decode(errors="replace").split()
    return {line[1:]: _DELETED[line[0]] for line in lines if line[0] in _DELETED and is_name(line[1:])}


class NameLog:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._syncs = GroupSync(self._fd)
        self.size = os.fstat(self._fd).st_size
        if not self.size:
            system.sync_path(path.parent)

    def read(self, offset: int) -> dict[str, bool | None]:
        """For each name from that byte on, whether it is deleted. A last line that a crash has cut short is dropped."""
        whole, _, torn = os.pread(self._fd, self.size - offset, offset).rpartition(b"\n")
        if torn:
            self.size -= len(torn)
            os.ftruncate(self._fd, self.size)
        return _last_lines(whole)

    async def add(self, deleted: Mapping[str, bool | None]) -> None:
        data = encode_names(deleted)
        written = 0
        try:
            while written < len(data):
                written += os.pwrite(self._fd, data[written:], self.size + written)
        except OSError:
            os.ftruncate(self._fd, self.size)
            raise
        self.size += written
        await self._syncs.sync()

    def close(self) -> None:
        self._syncs.close()
