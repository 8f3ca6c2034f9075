"""`local_place`: a supervisor inside a host program, and what became of its run."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Literal, Self

from pidd_serve.door.app import App
from pidd_serve.errors import BadStoreError, FencedError, HeldError, NewerFormatError, PiddError, UsageError
from pidd_serve.host.launch import Failure, LaunchCommand
from pidd_serve.host.socket_supervisor import SocketSupervisor
from pidd_serve.options import Options, StrPath, checked_options
from pidd_serve.protocol.codec import encode
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import RunRecord, read_run_status, read_store
from pidd_serve.util.tasks import finish_within

# More than a turn's default budget of restarts, so that a turn which kills its instances is held before we give up.
_MAX_SETBACKS: Final = 10
_LOOK_S: Final = 0.1


@dataclass(frozen=True)
class PlaceOutcome:
    """How a placed run ended. `detail` is the app's, and `models` names those that answered.

    `code` and `message` are set when it failed.
    """

    status: Literal["complete", "failed"]
    generation: int
    detail: Any
    code: str | None
    message: str | None
    models: list[str]


def local_place(
    dir: StrPath, app: str | App | None = None, *, env: Mapping[str, str] | None = None, **options: Any
) -> Place:
    """Host a run from this program, each instance in a process of its own.

    `app` is `MODULE:NAME` or `path/to/file.py:NAME`. The options are the command's flags, with underscores, and
    `listen` defaults to a free loopback port. `env` is added to the instances' environment.
    """
    return Place(*command_for(Layout(dir).dir, app, env, options))


def command_for(
    dir: Path, app: str | App | None, env: Mapping[str, str] | None, options: dict[str, Any]
) -> tuple[LaunchCommand, Options]:
    """Turn a program's arguments into the command's flags and environment."""
    options = {"listen": "127.0.0.1:0", **options}
    checked = checked_options(**{name: options[name] for name in options.keys() & Options._fields})
    if not isinstance(env, Mapping | None):
        raise UsageError(f"env must map names to values, not be a {type(env).__name__}.")
    environment = {**os.environ, **(env or {})}
    if app is not None:
        options["app"] = _name_of(app)
        if not options["app"].rpartition(":")[0].endswith(".py"):  # Find the module where this program would.
            paths = [environment.get("PYTHONPATH"), *sys.path]
            environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, paths)))
    return LaunchCommand(dir, list(_flags(options)), environment, os.getcwd()), checked


class Place:
    """What `local_place` returns, for `async with`. Awaiting it is `await place.outcome()`."""

    def __init__(self, command: LaunchCommand, options: Options) -> None:
        self.dir = command.dir
        self.address: str | None = None  # Where the door is, once started. It stays the same across parks.
        self._command, self._options = command, options
        self._supervisor: SocketSupervisor | None = None
        self._running: asyncio.Future[Any] | None = None
        self._refusal: Failure | None = None
        self._stopping = False

    async def __aenter__(self) -> Self:
        try:
            return await self.start()
        except asyncio.CancelledError:
            await self.stop()
            raise

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    def __await__(self) -> Generator[Any, None, PlaceOutcome]:
        return self.outcome().__await__()

    async def start(self) -> Self:
        """Take the run's socket, and return once an instance has opened or has failed to."""
        if self._running is None or self._running.done():
            self._supervisor, self._refusal, self._stopping = None, None, False
            try:
                self._supervisor = SocketSupervisor(self._command, self._options)
            except (HeldError, BadStoreError, NewerFormatError, FencedError) as error:
                self._refusal = Failure(error.code, error.message)
                return self
            self.address = str(self._supervisor.listener.address)
            self._running = asyncio.ensure_future(self._supervisor.run())
        assert self._supervisor is not None, "it is what runs"
        await self._supervisor.wake()
        return self

    async def wake(self) -> Self:
        """Start an instance, unless one is up.

        A connection or a deadline does that by itself.
        """
        return await self.start()

    async def stop(self) -> PlaceOutcome:
        """Drain, give up the socket, and return a `PlaceOutcome`."""
        if self._supervisor and self._running:
            if not self._stopping:
                self._stopping = True
                self._supervisor.stop()
            await asyncio.shield(self._running)
        return await asyncio.to_thread(self._conclude)

    async def outcome(self) -> PlaceOutcome:
        """Start if need be, wait for the run to end, and stop.

        It has ended when the app sets the status `done` or `failed`, or releases the run with nothing left to
        do, and when an instance cannot open or instances keep dying.
        """
        if self._running is None and self._refusal is None:
            async with self:  # Nobody else started it, so nobody else would stop it if this wait were cancelled.
                return await self.outcome()
        while self._supervisor and self._running and not self._running.done():
            if await self._has_ended(self._supervisor):
                break
            await finish_within(_LOOK_S, [self._running])
        return await self.stop()

    def status(self) -> RunRecord | None:
        """The run's record. Reading it wakes nothing."""
        return read_run_status(self.dir)

    async def _has_ended(self, supervisor: SocketSupervisor) -> bool:
        latest = supervisor.live or supervisor.last
        if latest is None or not (latest.opened or latest.lost):
            return bool(latest and latest.failure and latest.exit_code is not None)
        try:
            record, unfinished, _ = await asyncio.to_thread(self._look)
        except PiddError:
            return True
        return (
            record is None
            or not (latest.opened or unfinished)
            or record["status"] in ("done", "failed")
            or (latest.reason == "release" and not unfinished and record["status"] != "paused")
            or supervisor.setbacks >= _MAX_SETBACKS
        )

    def _look(self) -> tuple[RunRecord | None, bool, list[str]]:
        """The record, whether work is left, and the models used."""
        record = self.status()
        turn, models = read_store(Layout(self.dir), lambda r: (r.leading_turn(), r.note("models"))) or (None, None)
        return record, bool(turn or (record and record["wakeAt"] is not None)), models or []

    def _conclude(self) -> PlaceOutcome:
        last = self._supervisor and self._supervisor.last
        failure = self._refusal or (last.failure if last else None)
        try:
            record, unfinished, models = self._look()
        except PiddError as error:
            return PlaceOutcome("failed", 0, None, error.code, error.message, [])
        status, detail = (record["status"], record["detail"]) if record else (None, None)
        if last and last.opened and status == "done":
            failure = None  # The app's word is on disk, whatever became of the process afterwards.
        if status == "failed" and not (failure and not (last and last.opened)):
            failure = _failure_in(detail)
        elif failure is None and status != "done" and (unfinished or status in (None, "paused")):
            failure = Failure("STOPPED", "The place was stopped before the run had finished. Start it to go on.")
        code, message = failure or (None, None)
        generation = record["generation"] if record else 0
        return PlaceOutcome("failed" if failure else "complete", generation, detail, code, message, models)


def _failure_in(detail: Any) -> Failure:
    fields = detail if isinstance(detail, dict) else {}
    message = fields.get("message") or detail or "The app set the run's status to failed."
    return Failure(str(fields.get("code") or "APP_FAILED"), message if isinstance(message, str) else encode(message))


def _name_of(app: object) -> str:
    """An instance is another process, so it needs a name under which to import the app."""
    if isinstance(app, str):
        return app
    if isinstance(app, App):
        for module_name, module in list(sys.modules.items()):
            members = getattr(module, "__dict__", {})
            names = [name for name, value in list(members.items()) if value is app]
            # Importing the main script again would place the run again.
            if names and members.get("__file__") and members.get("__name__") != "__main__":
                return f"{module_name if members.get('__package__') else members['__file__']}:{names[0]}"
    raise UsageError(
        "Each instance is a process that imports the app, so app must be 'MODULE:NAME', 'path/to/file.py:NAME', "
        "or an App that an imported module holds at its top level."
    )


def _flags(options: dict[str, Any]) -> Iterator[str]:
    for name, given in options.items():
        flag = "--from" if name == "from_dir" else f"--{name.replace('_', '-')}"
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is None and name.startswith("park_"):
                yield f"{flag}=off"
            elif value is True:
                yield flag
            elif value is not None and value is not False and not (name.startswith("park_") and value == "auto"):
                yield f"{flag}={value}"
