"""Verbs that the function itself cancels, because they lost a race or ran out of time.

The function went on without their results, so a replay must too. It is given the time to cancel them again.
"""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator

from pidd_serve.limits import CATCH_UP_QUIET_S
from pidd_serve.protocol.codec import decode, encode
from pidd_serve.store.rows import Step
from pidd_serve.turns.passes import REACTION_S, Pass


@contextlib.contextmanager
def noting_drop(pass_: Pass, started: Step) -> Iterator[None]:
    """If the block is cancelled, store how long it lasted, with what the step held: a sleep's deadline."""
    began = time.monotonic()
    try:
        yield
    except asyncio.CancelledError:
        if not pass_.closed and not pass_.replay.has_result(started.name):
            value = encode([round(time.monotonic() - began, 3), decode(started.value)])
            pass_.unsaved[started.name] = started._replace(state="dropped", value=value)
            if started.kind != "step":
                pass_.let_react()
        raise


async def await_drop(pass_: Pass, dropped: Step, *, after_failure: bool) -> Step | None:
    """Wait to be cancelled again. If that does not happen, return what the verb should go on from."""
    lasted_s, deadline = decode(dropped.value)
    try:
        with pass_.working(dropped.name):
            await pass_.replay.wait_in_line(dropped.name)
            # After a failure it may have been cancelled only as the sibling of the step that failed.
            await asyncio.sleep(REACTION_S if after_failure else lasted_s + CATCH_UP_QUIET_S)
    except asyncio.CancelledError:
        pass_.replay.skip_inside(dropped.name)
        raise
    pass_.check_open()
    pass_.replay.live = True
    if deadline is None:
        return None
    sleep = dropped._replace(state="started", value=encode(deadline))
    await pass_.commit(lambda tx: pass_.save(tx, sleep))
    return sleep
