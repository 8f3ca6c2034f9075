"""Replacing a file's content, all or nothing, while its mode, owner, attributes and links stay as they were."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pidd_serve.harnesses.model.confine import inside, regular_file
from pidd_serve.harnesses.model.tools import ToolError
from pidd_serve.run.work_files import Entry


def existing(entry: Entry) -> os.stat_result | None:
    """The status of the file that is to be replaced, if there is one. Raises `ToolError` if it is write-protected."""
    try:
        with regular_file(entry) as file:
            status = os.fstat(file)
    except FileNotFoundError:
        return None
    # A rename needs no right to the file itself, and root has every right. So neither would notice the protection.
    if not status.st_mode & 0o222 or not os.access(entry.name, os.W_OK, dir_fd=entry.directory):
        raise ToolError(f"{entry.shown} is read-only (mode {status.st_mode & 0o777:o}), and was not changed.")
    return status


def other_names(entry: Entry, old: os.stat_result | None) -> list[Path]:
    """The file's other hard links in `work/`."""
    found: list[Path] = []
    if old is None or old.st_nlink == 1:
        return found
    root = os.path.realpath(entry.work)
    for parent, _, names, directory in os.fwalk(root):
        for name in names:
            with contextlib.suppress(OSError):
                if os.path.samestat(old, os.stat(name, dir_fd=directory, follow_symlinks=False)):
                    found.append(Path(parent, name).relative_to(root))
        if len(found) >= old.st_nlink:
            break
    return [path for path in found if path != entry.path]


def save(entry: Entry, data: bytes, old: os.stat_result | None, links: Sequence[Path]) -> None:
    """On disk before it returns. `old` is what `existing` gave, and `links` what `other_names` did.

    A new file is renamed over each name. Writing to the old one could change a hard link outside `work/`.
    """
    with _draft(entry) as draft:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(draft, flags, 0o600 if old else 0o666, dir_fd=entry.directory), "wb") as file:
            file.write(data)
            file.flush()
            if old:
                _inherit(entry, old, file.fileno())
            os.fsync(file.fileno())
        if old and _version(entry.status()) != _version(old):
            raise ToolError(f"Another program changed {entry.shown} meanwhile. Read it again.")
        for path in links:
            with inside(entry.work, str(path)) as other, _draft(other) as link:
                if other.path == path:
                    os.link(draft, link, src_dir_fd=entry.directory, dst_dir_fd=other.directory, follow_symlinks=False)
                    _rename(link, other)
        _rename(draft, entry)


@contextlib.contextmanager
def _draft(entry: Entry) -> Iterator[str]:
    """An unused name beside the entry. Whatever still has it afterwards is removed."""
    name = f".pidd-{os.urandom(8).hex()}"
    try:
        yield name
    finally:
        with contextlib.suppress(OSError):
            os.unlink(name, dir_fd=entry.directory)


def _rename(draft: str, entry: Entry) -> None:
    os.replace(draft, entry.name, src_dir_fd=entry.directory, dst_dir_fd=entry.directory)
    os.fsync(entry.directory)


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _inherit(entry: Entry, old: os.stat_result, draft: int) -> None:
    new = os.fstat(draft)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.fchown(draft, old.st_uid, old.st_gid)
        except PermissionError:
            raise ToolError(
                f"{entry.shown} was not changed, because its owner ({old.st_uid}:{old.st_gid}) could not be kept."
            ) from None
    with regular_file(entry) as file:
        _copy_attributes(file, draft)
    os.fchmod(draft, old.st_mode & 0o777)  # Set-id bits are dropped, as the kernel drops them when a user writes.


def _copy_attributes(source: int, draft: int) -> None:
    """Extended attributes, which hold access lists and SELinux labels. Not every file system or user may set them."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.removexattr(draft, "system.posix_acl_access")  # It came from the directory's default.
        with contextlib.suppress(OSError):
            for name in set(os.listxattr(source)) - {"security.capability"}:
                with contextlib.suppress(PermissionError):
                    os.setxattr(draft, name, os.getxattr(source, name))
