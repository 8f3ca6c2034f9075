"""Test a turn function with no server and no socket. The door, the store and the replay are the real ones."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import math
import tempfile
import time
import uuid
from collections.abc import Awaitable, Callable
from datetime import datetime
from pathlib import Path
from typing import Any, Final, Self, TypeAlias, cast

from pidd_serve.door.app import App
from pidd_serve.door.instance import Instance
from pidd_serve.door.spec import RunSpec
from pidd_serve.errors import FencedError, UsageError
from pidd_serve.options import StrPath, checked_options
from pidd_serve.protocol import wire
from pidd_serve.protocol.codec import encode_value
from pidd_serve.protocol.records import Status, Submit
from pidd_serve.protocol.states import OPEN_STATES
from pidd_serve.protocol.values import jsonable, submit_body
from pidd_serve.protocol.wire import Content, Json, WhenBusy
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.run.root import checked_name
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request
from pidd_serve.store.schema import LATER_TIMER, SCHEDULE_TIMER
from pidd_serve.testing_outbox import KEPT_WEBHOOKS, Neighbourhood
from pidd_serve.turns.hook import Turns
from pidd_serve.turns.turn import Turn
from pidd_serve.util.clock import Clock

Servable: TypeAlias = App | Turns | Callable[[Turn], Awaitable[object]]

# A wait this short is sat out. A longer one is the test's to skip.
_SHORT_WAIT_MS: Final = 1500


class TestRun:
    """A run in the test's process, for an `async with` block. `app` is an `App`, a `Turns` or a turn function, and the
    options are those of `serve_run`.

    It is kept in `dir`, or else in a temporary directory. A turn function gets `replay=True`. A refusal is raised as
    the `PiddError` that a client would be sent.

    Each turn is restarted after every verb, and a replay that differs raises `AssertionError`. A restart is skipped if
    it would cut a step or an effect, and past 200 verbs they thin out. `replay=False` turns them off.

    `t.call` and `t.send` reach other runs of the same app, as under a host. `webhooks=True` keeps the webhooks.
    """

    __test__ = False  # For pytest, which collects classes by their names.

    def __init__(
        self, app: Servable, dir: StrPath | None = None, *, replay: bool = True, webhooks: bool = False, **options: Any
    ) -> None:
        self._app, self._dir, self._options = _as_app(app), dir, checked_options(**options)
        self._replay, self._clock = replay, Clock()
        self._cleanup = contextlib.ExitStack()
        self._reported: set[str] = set()
        self._life: asyncio.Task[None] | None = None
        if webhooks:
            self._options = self._options._replace(webhook=KEPT_WEBHOOKS)
        self._neighbours = Neighbourhood(self._options, self._open_other, _SHORT_WAIT_MS / 1000)
        self._first, self._others = self, dict[str, TestRun]()

    async def __aenter__(self) -> Self:
        with contextlib.ExitStack() as cleanup:
            self.dir = Path(self._dir or Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "run"))
            await self.start()
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        with self._cleanup:
            await self._neighbours.close()
            runs = [self, *self._others.values()]
            async with contextlib.AsyncExitStack() as stops:
                for run in runs:
                    stops.push_async_callback(run.stop, drain=False)
            await self._neighbours.close()
            for run in runs if exc_info[0] is None else ():
                read_store(Layout(run.dir), run._check_replays)  # noqa: SLF001

    # What a client does

    async def submit(
        self,
        content: Content,
        request_id: str | None = None,
        when_busy: WhenBusy = "followUp",
        *,
        data: Any = None,
        at: float | datetime | None = None,
    ) -> str:
        """Send an input, and return its id."""
        if request_id is None:
            request_id = f"turn-{uuid.uuid4().hex[:12]}"
        body = {**submit_body(content, request_id, data, at), "whenBusy": when_busy}
        await (await self._ready()).submit(cast(Submit, wire.SUBMIT.check(body)))
        return request_id

    async def turn(self, content: Content, request_id: str | None = None, *, data: Any = None) -> Json:
        """Send an input, and return its `outcome`."""
        return await self.outcome(await self.submit(content, request_id, data=data))

    async def outcome(self, request_id: str) -> Json:
        """The turn, with its `asks`, `text` and any `data` or `files`, once it ends or waits for over 1.5 s.

        It may wait for an answer, a signal or a time. The rest is as `GET /request` shows it, with the `requestId`.
        """
        if not wire.REQUEST_ID.accepts(request_id):
            raise UsageError(f"outcome needs a request's id, as submit returns it, not {request_id!r:.200}.")
        busy_until = math.inf
        while True:
            instance = await self._ready()
            newest = instance.context.store.last_id
            status, record = await instance.status(), await instance.request(request_id)
            await instance.view(self._check_replays)
            turn, wait_s = record["turn"], self._until_rest_s(instance.current_turn(), instance)
            if instance.context.store.last_id != newest:
                continue
            if turn["state"] == "queued" and "wakeAt" in turn:
                wait_s = 0 if turn["wakeAt"] > self.now_ms() + _SHORT_WAIT_MS else math.inf
            # A branch that is busy outside a verb is sat out too, but it may be a heartbeat.
            if wait_s == 0 and (current := instance.current_turn()) and current.notes.get("working"):
                busy_until = min(busy_until, time.monotonic() + _SHORT_WAIT_MS / 1000)
                wait_s = max(busy_until - time.monotonic(), 0)
            if wait_s == 0 and turn["state"] in OPEN_STATES and await self._neighbours.settle(but=instance):
                continue
            if wait_s == 0 or turn["state"] not in OPEN_STATES:
                asks = [ask for ask in status["asks"] if ask["requestId"] == request_id]
                answer = record.get("answer")
                outcome = {"requestId": request_id, **turn, "asks": asks, "text": answer["text"] if answer else None}
                return outcome | {name: value for name, value in (answer or {}).items() if name in ("data", "files")}
            await instance.changes.wait(wait_s)

    def _until_rest_s(self, current: Request | None, instance: Instance) -> float:
        """0 if the run only waits, and for nothing near. Otherwise only a change can bring that about."""
        if current is None or current.state != "waiting" or not instance.context.store.between_syncs:
            return math.inf
        return 0 if current.turn.get("wakeAt", math.inf) > self._clock.now_ms() + _SHORT_WAIT_MS else math.inf

    async def answer(self, answer: Any, id: str | None = None) -> Json:
        """Answer an ask, by default the oldest, and return the `outcome`."""
        encode_value(answer, "The answer")
        instance = await self._ready()
        status = await instance.status()
        if id is None and not status["asks"]:
            raise UsageError("No ask is open. Await the turn's outcome first, which returns once it has asked.")
        id = id or status["asks"][0]["id"]
        await instance.answer(id, answer)
        ask = await instance.view(lambda reads: reads.ask(id))
        assert ask is not None
        return await self.outcome(ask.shown["requestId"])

    async def signal(self, name: str, data: Any = None, *, id: str | None = None) -> None:
        """`POST /signal`.

        A turn that waited for it has it when this returns, so await its `outcome` next.
        """
        body = {"id": uuid.uuid4().hex if id is None else id, "name": name, "data": jsonable(data, "data")}
        await (await self._ready()).signal(wire.SIGNAL.check(body))

    async def put_schedule(self, id: str, content: Content, **fields: Any) -> Json:
        """`PUT /schedules/ID`.

        The fields are `cron` and `tz`, or `every`, and `data`.
        """
        return await (await self._ready()).schedules.put(id, jsonable({"content": content, **fields}, "The schedule"))

    async def delete_schedule(self, id: str) -> Json:
        """`DELETE /schedules/ID`."""
        return await (await self._ready()).schedules.delete(id)

    async def schedules(self) -> list[Json]:
        """`GET /schedules`."""
        schedules: list[Json] = (await (await self._ready()).schedules.all())["schedules"]
        return schedules

    async def ticks(self, id: str) -> list[Json]:
        """The `outcome` of each of a schedule's ticks.

        The oldest is first, and those that `skip` has made due are included.
        """
        await self._ready()
        ids = (entry["data"]["requestId"] for entry in self.entries("door.input"))
        return [await self.outcome(each) for each in ids if each.rsplit("-", 2)[0] == f"tick-{id}"]

    async def resume(self, request_id: str, *, accept: bool = False) -> Json:
        """Resume a turn, and return its `outcome`."""
        await (await self._ready()).resume(request_id, accept=accept)
        return await self.outcome(request_id)

    async def abort(self, request_id: str | None = None) -> str:
        """Returns "aborted" or "idle"."""
        return str((await (await self._ready()).abort(request_id))["result"])

    async def status(self) -> Status:
        """`GET /status`."""
        return await (await self._ready()).status()

    def entries(self, kind: str | None = None) -> list[Json]:
        """The journal, oldest first."""
        return read_store(Layout(self.dir), lambda reads: reads.entries(kind=kind)) or []

    async def other(self, name: str) -> TestRun:
        """The `TestRun` that `t.call` and `t.send` reach by that name.

        It returns once all that was sent to that run has arrived.
        """
        await self._neighbours.settle()
        await self._neighbours.find(checked_name(name))
        return self._others.get(name, self._first)

    async def webhooks(self) -> list[Json]:
        """The bodies of this run's webhooks so far, oldest first."""
        if self._options.webhook != KEPT_WEBHOOKS:
            raise UsageError("This run keeps no webhooks. Make it with TestRun(app, webhooks=True).")
        await self._neighbours.settle()
        return [
            each for each in self._neighbours.webhooks.values() if each["data"]["run"] == self._instance.context.run.id
        ]

    # What happens to a run

    async def restart(self, app: Servable | None = None) -> None:
        """Park or deploy, with new code if given. It cuts a running turn at once."""
        await self.stop(drain=False)
        await self.start(app)

    async def crash(self) -> None:
        """Lose the instance and start the next. Unlike after `kill -9`, `finally` blocks run.

        The lost instance stores nothing more.
        """
        (await self._ready()).context.store.raise_fence("The test crashed the instance")
        with contextlib.suppress(FencedError):
            await self.stop(drain=False)
        await self.start()

    def now_ms(self) -> int:
        """This run's clock, for `at`."""
        return self._clock.now_ms()

    def skip(self, seconds: float) -> None:
        """Move this run's clock.

        It jumps, as over a downtime, so the ticks of a schedule that it passes make one.
        """
        self._clock.skip(seconds)
        self._neighbours.look_at_clock()

    async def stop(self, *, drain: bool = True) -> None:
        """Stop the instance as SIGTERM does, or with `drain=False` as two of them do."""
        life, self._life = self._life, None
        if life is not None:
            self._instance.stop("drain")
            if not drain:
                self._instance.hurry()
            await life

    async def start(self, app: Servable | None = None) -> None:
        """Start the next instance, after `stop`."""
        self._app = self._app if app is None else _as_app(app)
        self._instance = Instance(RunSpec(str(self.dir), self._options, rehearse=self._replay), clock=self._clock)
        self._instance.carrier = self._neighbours
        self._life = asyncio.create_task(self._instance.serve(self._app))
        await self._instance.opened
        if self._instance.failure:
            await self.stop()
        self._neighbours.join(self._instance)

    async def _open_other(self, name: str) -> None:
        other = copy.copy(self)  # It shares the app, the clock and the neighbours.
        other.dir = self.dir.with_name(f"{self.dir.name}.others") / name
        other._options = self._options._replace(id=name)  # noqa: SLF001
        self._others[name] = other
        await other.start()

    def _check_replays(self, reads: Reads) -> None:
        for turn in reads.held_turns():
            if turn.notes.get("difference", {}).get("rehearsal") and turn.request_id not in self._reported:
                self._reported.add(turn.request_id)
                raise AssertionError(
                    f"The turn {turn.request_id!r} does not replay as it first ran ({turn.turn.get('reason')}). "
                    "Put whatever can change, such as the time, random numbers or a file, in a step. "
                    f"In production it would be held after a restart: {turn.turn.get('message')}"
                )

    async def _ready(self) -> Instance:
        """The instance, once it has taken the ticks and the later inputs that are due."""
        instance, now = self._instance, self.now_ms()
        await instance.ready()

        def has_caught_up() -> bool:
            deadlines = instance.context.state.deadlines.items()
            return all(due > now for key, due in deadlines if key.startswith((LATER_TIMER, SCHEDULE_TIMER)))

        await instance.changes.until(lambda: has_caught_up() or not instance.serving)
        return instance


def _as_app(app: Servable) -> App:
    return app if isinstance(app, App) else App(app if isinstance(app, Turns) else Turns(app, replay=True))
