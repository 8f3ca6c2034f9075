"""Tells whether a host's index still describes the runs beside it. One that does not is rebuilt.

The index records the births of runs/ and of an empty file, which each start and each stop make anew. A copy of the
directory has other births, and an index that was put back names an earlier file.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from pidd_serve.protocol.codec import decode, encode
from pidd_serve.run.root import Root
from pidd_serve.util.births import Birth, birth_of


def is_whole(root: Root, recorded: str) -> bool:
    try:
        found = [birth_of(root.runs), birth_of(root.index_seal)]
    except FileNotFoundError:
        return False
    then = [Birth(*each) for each in decode(recorded)]
    return len(then) == len(found) and all(map(Birth.same_file, then, found))


@contextlib.contextmanager
def renewed(root: Root) -> Iterator[str]:
    """Gives what the block is to record. If it cannot, the old seal stands."""
    draft = root.index_seal.with_name(f"{root.index_seal.name}.new")
    draft.unlink(missing_ok=True)
    draft.touch(0o600)
    yield encode([birth_of(root.runs), birth_of(draft)])
    draft.rename(root.index_seal)
