"""Deploys: load the new code, try it on the waiting turns, and only then move the runs over to it."""

from __future__ import annotations

import asyncio
import contextlib
import os
from typing import Final

from pidd_serve.errors import DeployFailedError, PiddError
from pidd_serve.host.code import Code
from pidd_serve.host.fleet import Fleet
from pidd_serve.host.fork_launch import ForkLaunch
from pidd_serve.host.listing import Listing
from pidd_serve.host.templates import NotLoadedError, Template
from pidd_serve.limits import APP_LOAD_WAIT_S, MAX_DEPLOY_CHECKS
from pidd_serve.options import Options
from pidd_serve.process.signals import kill_after_s
from pidd_serve.protocol.wire import Json
from pidd_serve.util import logs
from pidd_serve.util.tasks import finish_within

_DRAINS_AT_ONCE: Final = 4
_HELD_NAMED: Final = 5  # In the message. The reply lists them all.
# Editors save by renaming, and bind mounts and network disks announce no change, so `--reload` looks.
_RELOAD_LOOK_S: Final = 0.25
_UNCHANGED: Final = "The old code goes on serving."


class Deploys:
    def __init__(self, code: Code, fleet: Fleet, listing: Listing, options: Options) -> None:
        self._code, self._fleet, self._listing, self._options = code, fleet, listing, options
        self._one_at_a_time = asyncio.Lock()

    async def deploy(self, *, force: bool = False) -> Json:
        """Returns once no instance runs the old code. Raises `DeployFailedError` if nothing was changed."""
        async with self._one_at_a_time:
            try:
                template, checked = await self._prepare(force)
            except DeployFailedError as error:
                self._fleet.totals.count("deploys", "failed")
                logs.warning("deploy failed", cause=error.message)
                raise
            self._code.use(template)
            old = [launch for _, launch in self._fleet.instances() if launch.template is not template]
            few = asyncio.Semaphore(_DRAINS_AT_ONCE)
            await asyncio.gather(*(self._retire(launch, few) for launch in old))
        self._fleet.totals.count("deploys", "done")
        logs.info("deployed", checked=checked, drained=len(old))
        return {"result": "deployed", "checked": checked, "drained": len(old)}

    async def deploy_and_log(self) -> None:
        """For when nobody waits for the outcome, which every deploy logs."""
        with contextlib.suppress(DeployFailedError):
            await self.deploy()

    def reload_on_change(self, other_files: list[str]) -> None:
        self._fleet.tasks.start(self._watch(other_files, self._stamps(other_files)))

    async def _watch(self, other_files: list[str], seen: dict[str, tuple[int, int] | None]) -> None:
        while True:
            await asyncio.sleep(_RELOAD_LOOK_S)
            stamps = self._stamps(other_files)
            changed = [file for file, stamp in stamps.items() if seen.get(file, stamp) != stamp]
            seen = stamps
            if changed:
                logs.info("reloading", file=changed[0])
                await self.deploy_and_log()
                seen = {**self._stamps(other_files), **seen}  # The new code may have more files.

    def _stamps(self, other_files: list[str]) -> dict[str, tuple[int, int] | None]:
        def stamp(file: str) -> tuple[int, int] | None:
            try:
                found = os.stat(file)
            except OSError:
                return None
            return found.st_mtime_ns, found.st_size

        return {file: stamp(file) for file in (*self._code.files, *other_files)}

    async def _prepare(self, force: bool) -> tuple[Template, int]:
        try:
            template = await self._code.load()
        except NotLoadedError as error:
            message = f"The new code did not load. {error.message} {_UNCHANGED}\n{error.trace}"
            raise DeployFailedError(message.strip()) from None
        try:
            return template, 0 if force else await self._check(template)
        except BaseException:
            self._code.discard(template)
            raise

    async def _check(self, template: Template) -> int:
        """Replay the waiting turns against the new code. Returns how many runs were looked at."""
        advice = f"{_UNCHANGED} Change the new code, or deploy with force."
        try:
            await self._listing.catch_up()
            names = self._fleet.catalog.index.waiting(MAX_DEPLOY_CHECKS)
            held = await _Preview(names).run(template, self._fleet) if names else []
        except PiddError as error:
            raise DeployFailedError(f"The waiting turns could not be checked. {error.message} {advice}") from None
        if held:
            named = [f"{turn['run']} ({turn['requestId']}): {turn['message']}" for turn in held[:_HELD_NAMED]]
            count = "a waiting turn" if len(held) == 1 else f"{len(held)} waiting turns"
            raise DeployFailedError("\n".join([f"The new code would hold {count}. {advice}", *named]), held)
        return len(names)

    async def _retire(self, launch: ForkLaunch, few: asyncio.Semaphore) -> None:
        async with few:
            if not launch.ended.done():
                launch.retire(self._options.drain_timeout + kill_after_s(self._options))
                await asyncio.shield(launch.ended)


class _Preview:
    def __init__(self, names: list[str]) -> None:
        self._names = iter(names)
        self._all, self._held = names, list[Json]()

    async def run(self, template: Template, fleet: Fleet) -> list[Json]:
        fork = await template.take()
        try:
            fork.line.deliver_to(self)
            fork.line.send("preview", [str(fleet.catalog.root.runs / name) for name in self._all])
            await finish_within(APP_LOAD_WAIT_S, [fork.line.ended])
        finally:
            fork.kill()
        if stuck_at := next(self._names, None):
            raise PiddError(f"The replay of the run {stuck_at!r} hung or killed its process.")
        return self._held

    def on_previewed(self, held: list[Json]) -> None:
        name = next(self._names)
        self._held += [{"run": name, **turn} for turn in held]
