"""Serves a few turns of a scratch run, so that a real wake finds its code imported and warm. No user code runs."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from pidd_serve.access.grants import ROOT
from pidd_serve.harnesses.echo import echo_app
from pidd_serve.options import Options
from pidd_serve.process.hosted.line import Line
from pidd_serve.process.hosted.spare import Spare
from pidd_serve.protocol.codec import encode
from pidd_serve.util.tasks import Changes, finish_within

_IN_MEMORY: Final = "/dev/shm"  # Where a sync costs nothing.
_PREFIX: Final = "pidd-rehearsal-"
_ABANDONED_AFTER_S: Final = 60
_FINISH_S: Final = 1.0


async def rehearse(instances: int, turns: int) -> None:
    """With nowhere to write, it does nothing."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        # A `TemporaryDirectory` would leave an exit handler, which costs the process a thread at its end.
        stack.callback(shutil.rmtree, dir := tempfile.mkdtemp(prefix=_PREFIX, dir=_parent()))
        for instance in range(instances):
            await _Front().serve(dir, [f"{instance}-{turn}" for turn in range(turns)])


def remove_abandoned() -> None:
    """A process that is killed in a rehearsal leaves its scratch run."""
    with contextlib.suppress(OSError):
        for dir in Path(_parent()).glob(f"{_PREFIX}*"):
            found = dir.lstat()
            if found.st_uid == os.geteuid() and time.time() - found.st_mtime > _ABANDONED_AFTER_S:
                shutil.rmtree(dir, ignore_errors=True)


def _parent() -> str:
    return _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else tempfile.gettempdir()


class Practice:
    """A fork copies each page of the template's memory when it first writes to it. A spare gets that over with."""

    def __init__(self, warm: Callable[[], object]) -> None:
        self._warm = warm
        self._task: asyncio.Task[None] | None = None

    def on_rehearse(self) -> None:
        self._task = asyncio.create_task(self._rehearse())

    async def finish(self) -> None:
        """Or its scratch directory would stay."""
        await finish_within(_FINISH_S, filter(None, [self._task]))

    async def _rehearse(self) -> None:
        self._warm()
        gc.collect()
        await rehearse(instances=2, turns=1)
        gc.collect()  # The real run can then use the same memory.


class _Front:
    def __init__(self) -> None:
        self._line, self._changes, self._replies = Line(), Changes(), 0
        self._line.deliver_to(self)
        self._line.ended.add_done_callback(self._changes.notify)

    def on_reply(self, *_: object) -> None:
        self._replies += 1
        self._changes.notify()

    def on_done(self) -> None:
        self._line.close()

    async def serve(self, dir: str, request_ids: list[str]) -> None:
        ours, theirs = self._line, Line()
        spare = Spare(theirs, echo_app(), lambda _: contextlib.nullcontext())
        for line, sock in zip((ours, theirs), socket.socketpair(), strict=True):
            await line.connect(sock)
        life = asyncio.create_task(spare.run())
        ours.send("open", dir, Options(id="rehearsal")._asdict(), (), None)
        for number, request_id in enumerate(request_ids):
            body = encode({"requestId": request_id, "content": "hello", "wait": True}).encode()
            ours.send("request", number, "POST", "/submit", b"", [], body, tuple(ROOT))
            await self._changes.until(lambda: self._replies > number or ours.ended.done())  # noqa: B023
        ours.send("drain")
        await life
        await ours.ended
