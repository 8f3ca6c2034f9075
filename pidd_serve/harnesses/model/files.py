"""The tools `read`, `write`, `edit` and `ls`. They run on a step's thread."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import Final

from pidd_serve.harnesses.model import images
from pidd_serve.harnesses.model.confine import DIRECTORY, inside
from pidd_serve.harnesses.model.limits import MAX_FILE_BYTES, MAX_OUTPUT_CHARS
from pidd_serve.harnesses.model.text import clip
from pidd_serve.harnesses.model.tools import ToolCall, ToolError, built_in
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.limits import MIB
from pidd_serve.protocol.wire import Content
from pidd_serve.run.layout import Layout


def read(call: ToolCall) -> Content:
    with inside(call.t.run.work, call.arguments["path"]) as (directory, name):
        data = _load(call, directory, name)
    if type_ := images.type_of(data):
        return [images.result_block(data, type_)]
    # Masked whole, so that no key is split between two pages.
    text: str = call.secrets.mask(data.decode("utf-8-sig", "replace"))
    start = max(call.arguments.get("offset") or 0, 0)
    page = text[start : start + MAX_OUTPUT_CHARS]
    if start + len(page) >= len(text):
        return page
    page = page[: page.rfind("\n", len(page) // 2) + 1] or page
    return f"{page}\n[The file has {len(text):,} characters. Read on with offset {start + len(page)}.]"


def write(call: ToolCall) -> str:
    path, data = call.arguments["path"], _bytes(call.arguments["content"])
    with inside(call.t.run.work, path, make_parents=True) as (directory, name):
        _save(directory, name, data)
    return f"Wrote {len(data):,} bytes to {path}."


def edit(call: ToolCall) -> str:
    path, old, new = call.arguments["path"], _bytes(call.arguments["old_text"]), _bytes(call.arguments["new_text"])
    if not old:
        raise ToolError("old_text is empty. Give the text to replace, or use write.")
    with inside(call.t.run.work, path) as (directory, name):
        data = _load(call, directory, name)
        if data.count(b"\r\n") == data.count(b"\n") > 0:  # Models write plain line feeds, whatever they have read.
            old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
        if old not in data:
            raise ToolError(f"old_text is not in {path}. Read the file, and copy the text exactly.")
        if data.find(old) != data.rfind(old):
            raise ToolError(f"old_text is in {path} more than once. Include more of the text around it.")
        _save(directory, name, data.replace(old, new))
    return f"Edited {path}."


def ls(call: ToolCall) -> str:
    with inside(call.t.run.work, call.arguments.get("path") or ".") as (directory, name):
        listed = os.open(name, DIRECTORY, dir_fd=directory)
        try:
            with os.scandir(listed) as entries:
                names = sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
        finally:
            os.close(listed)
    return clip(call.secrets.mask("\n".join(names)), MAX_OUTPUT_CHARS) or "(empty directory)"


def _bytes(text: str) -> bytes:
    return str(well_formed(text)).encode()


def _load(call: ToolCall, directory: int, name: str) -> bytes:
    def check(found: os.stat_result) -> None:
        if not stat.S_ISREG(found.st_mode):
            raise ToolError(f"{call.arguments['path']!r} is not a regular file. Use ls for a directory.")
        # Closing a hard link to the store would drop SQLite's locks, which belong to the whole process.
        store = Layout(call.t.run.dir).store.parent.iterdir() if found.st_nlink > 1 else ()
        if any(os.path.samestat(found, path.stat()) for path in store):
            raise ToolError(f"{call.arguments['path']!r} is a link to the run's own store.")

    check(os.stat(name, dir_fd=directory, follow_symlinks=False))
    # It may have been swapped since, and opening a pipe would wait for a writer.
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory), "rb") as file:
        check(os.fstat(file.fileno()))
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{call.arguments['path']!r} is over the limit of {MAX_FILE_BYTES // MIB} MiB.")
    return data


def _save(directory: int, name: str, data: bytes) -> None:
    """All or nothing, and on disk before the journal says so. A rename never writes through a link of either kind."""
    draft = f".pidd-{os.urandom(8).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory), "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                mode = os.stat(name, dir_fd=directory, follow_symlinks=False).st_mode
                if not stat.S_ISREG(mode):
                    raise ToolError(f"{name!r} exists, and is not a regular file.")
                os.fchmod(file.fileno(), mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, name, src_dir_fd=directory, dst_dir_fd=directory)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft, dir_fd=directory)
        raise
    os.fsync(directory)


_PATH: Final = "The path, relative to the working directory."
FILE_TOOLS: Final = (
    built_in(
        "read",
        "Read a text file or an image. A long file comes in pages.",
        "step",
        read,
        {"path": _PATH},
        {"offset": ("integer", "The character to start at, as the previous page gave it.")},
    ),
    built_in(
        "write",
        "Create or replace a file, and the directories above it.",
        "effect",
        write,
        {"path": _PATH, "content": "The whole text of the file."},
    ),
    built_in(
        "edit",
        "Replace one piece of text in a file.",
        "effect",
        edit,
        {"path": _PATH, "old_text": "The exact text to replace. It must occur once.", "new_text": "What replaces it."},
    ),
    built_in("ls", "List a directory. The working directory, by default.", "step", ls, {}, {"path": ("string", _PATH)}),
)
