"""Opening and reading what a model names, without leaving `work/`. Refusals are worded for the model."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from pidd_serve.errors import ForbiddenError
from pidd_serve.harnesses.model.limits import MAX_FILE_BYTES
from pidd_serve.harnesses.model.tools import ToolError
from pidd_serve.limits import MIB
from pidd_serve.run.work_files import Entry, open_regular, resolved, walked


@contextlib.contextmanager
def inside(work: Path, path: str, *, make_parents: bool = False) -> Iterator[Entry]:
    """The entry that `path` names. An `OSError`, in the `with` block too, becomes a `ToolError`.

    Links are resolved first, so those that stay inside `work/` are of use.
    """
    try:
        target = resolved(work, path)
        if target is None:
            raise ToolError(f"{path!r} is outside the working directory. Use a path inside it.")
        with walked(work, target, repr(path), make_parents=make_parents) as entry:
            yield entry
    except OSError as error:
        raise ToolError(f"{path!r}: {error.strerror}.") from None
    except ValueError:  # A NUL, or a lone surrogate.
        raise ToolError(f"{path!r} cannot be a file's name.") from None


@contextlib.contextmanager
def regular_file(entry: Entry) -> Iterator[int]:
    """A descriptor to read it by."""
    try:
        file = open_regular(entry)
    except ForbiddenError as error:
        raise ToolError(error.message + " Use ls for a directory." * stat.S_ISDIR(entry.status().st_mode)) from None
    try:
        yield file
    finally:
        os.close(file)


def load(entry: Entry) -> bytes:
    with regular_file(entry) as descriptor, open(descriptor, "rb", closefd=False) as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"{entry.shown} is over the limit of {MAX_FILE_BYTES // MIB} MiB.")
    return data
