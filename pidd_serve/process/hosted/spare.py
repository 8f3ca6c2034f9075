"""A process that was forked from the template, and waits to be told what it is for."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from typing import Any

from pidd_serve.door.app import App
from pidd_serve.door.spec import RunSpec
from pidd_serve.errors import PiddError
from pidd_serve.options import Options
from pidd_serve.process.hosted.life import Life, Watch
from pidd_serve.process.hosted.line import Line
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.reads import Reads
from pidd_serve.turns.preview import Finding, preview
from pidd_serve.util.tasks import resolve


class Spare:
    def __init__(self, line: Line, app: App, watch: Watch) -> None:
        self._line, self._app, self._watch = line, app, watch
        self._job: asyncio.Future[Coroutine[Any, Any, None] | None] = asyncio.get_running_loop().create_future()
        line.deliver_to(self)
        line.ended.add_done_callback(lambda _: resolve(self._job, None))

    async def run(self) -> None:
        """Do the one job that the front gives, if it gives any."""
        if job := await self._job:
            await job
        # The front closes the line. If we did, a message that it sent meanwhile could make it lose our last ones.
        self._line.send("done")
        await self._line.ended

    def on_open(self, dir: str, options: dict[str, Any], tokens: tuple[str, ...], cursor: int | None) -> None:
        life = Life(self._line, RunSpec(dir, Options(**options), tokens), cursor)
        self._job.set_result(life.run(self._app, self._watch))

    def on_preview(self, dirs: list[str]) -> None:
        self._job.set_result(self._preview(dirs))

    async def _preview(self, dirs: list[str]) -> None:
        """Report the turns that this code would hold."""
        for dir in dirs:
            try:
                held = await preview(dir, self._app) + _cut_by_a_drain(dir)
            except PiddError:  # A run that cannot be read is no fault of the new code.
                held = []
            self._line.send(
                "previewed",
                [{"requestId": id, "reason": reason, "message": text} for id, reason, text in held if reason],
            )


def _cut_by_a_drain(dir: str) -> list[Finding]:
    """Whatever the new code is, a turn that waits and cannot be replayed ends with its instance."""
    turn = read_store(Layout(dir), Reads.leading_turn)
    if turn is None or turn.state != "waiting" or turn.notes.get("replay"):
        return []
    message = "It waits in a live instance, and has replay=False, so no other instance could go on with it."
    return [Finding(turn.request_id, "server_shutdown_interrupted", message)]
