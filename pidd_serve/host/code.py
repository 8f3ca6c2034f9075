"""The version of the app that new instances get: loads it, replaces a template that dies, and swaps it for a deploy."""

from __future__ import annotations

import asyncio
from typing import Final

from pidd_serve.errors import PiddError, UnavailableError
from pidd_serve.host.launch import LaunchCommand
from pidd_serve.host.templates import NotLoadedError, Process, Template, UnsafeToForkError
from pidd_serve.util import logs
from pidd_serve.util.tasks import Changes, Tasks, finish_within

_FIRST_PAUSE_S: Final = 0.25
_LONGEST_PAUSE_S: Final = 10.0
_EXIT_WAIT_S: Final = 2.0


class Code:
    current: Template

    def __init__(self, command: LaunchCommand, *, fork: bool) -> None:
        self._command, self._fork = command, fork
        self._tasks, self._changes = Tasks(), Changes()
        self._closing: dict[Template, asyncio.Task[None]] = {}
        self._revival: asyncio.Task[None] | None = None
        self._closed = False
        self.files: set[str] = set()  # The app's own, of every version that was tried.
        self.problem: str | None = None  # Why there is no template, after one has failed and the next did not load.

    async def load(self, sources: bytes | None = None) -> Template:
        """A template with those sources, or else with the app as it is on disk now. Raises `NotLoadedError`."""
        try:
            try:
                await (template := Template(sources)).start(self._command, preload=self._fork)
            except UnsafeToForkError as unsafe:
                remedy = "wakes are slower; do that work in on_open instead, or pass --no-fork"
                logs.warning("each instance imports the app", cause=unsafe.message, note=remedy)
                await (template := Template(sources)).start(self._command, preload=False)
        except NotLoadedError as error:
            self.files.update(error.files)
            raise
        self.files.update(template.files)
        return template

    def use(self, template: Template) -> None:
        if self._revival and self._revival is not asyncio.current_task():
            self._revival.cancel()
        if hasattr(self, "current"):
            self.discard(self.current)
        self.current, self.problem, self._revival = template, None, None
        template.ended.add_done_callback(lambda _: self._on_end(template))
        self._changes.notify()

    def discard(self, template: Template) -> None:
        self._closing[template] = self._tasks.start(template.close())
        self._closing[template].add_done_callback(lambda _: self._closing.pop(template, None))

    async def take(self) -> Process:
        """A fork of the current version. Raises a `PiddError` if there can be none."""
        while True:
            await self._changes.until(lambda: self.problem or not self.current.ended.done())
            if self.problem:
                raise UnavailableError(self.problem)
            template = self.current
            try:
                fork = await template.take()
            except PiddError as error:
                await asyncio.sleep(0)  # If the template has died, that is seen by now.
                if template is self.current and not template.ended.done():
                    if isinstance(error, NotLoadedError) and not template.preloaded:
                        self._replace_template()  # No run can open until the app loads again.
                    raise
            else:
                if template is self.current:
                    return fork
                fork.line.close()

    async def close(self) -> None:
        self._closed, self.problem = True, "The host is stopping."
        self._changes.notify()
        if self._revival:
            self._revival.cancel()
        if hasattr(self, "current"):
            self.discard(self.current)
        if not await finish_within(_EXIT_WAIT_S, self._closing.values()):
            for template in self._closing:
                template.kill()
        await finish_within(_EXIT_WAIT_S, [*self._closing.values(), *filter(None, [self._revival])])

    def _on_end(self, template: Template) -> None:
        if template is self.current and not self._closed:
            logs.warning("template died", note="instances go on, and the deployed code is loaded again")
            self._replace_template()

    def _replace_template(self) -> None:
        if self._revival is None and not self._closed:
            self._revival = self._tasks.start(self._revive())

    async def _revive(self) -> None:
        pause = _FIRST_PAUSE_S
        while True:
            try:
                return self.use(await self.load(self.current.sources))
            except PiddError as error:
                self.problem = f"The app cannot be loaded. {error.message}"
                self._changes.notify()
                logs.warning("app not loaded", cause=error.message, retryInSeconds=pause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_S)
