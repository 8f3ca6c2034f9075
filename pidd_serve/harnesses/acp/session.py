"""The run's conversation with its agent: opened once, and taken up again by each later agent process."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from typing import Final

import acp
from acp import schema

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import PiddError, ProcessLost, TransientError, TurnFailed
from pidd_serve.harnesses.acp import saved_keys
from pidd_serve.harnesses.acp.connection import AgentConnection
from pidd_serve.harnesses.acp.failures import AUTH_REQUIRED, failure, forgot_session, passes, words
from pidd_serve.harnesses.acp.login import Login
from pidd_serve.harnesses.acp.modes import Modes
from pidd_serve.harnesses.child import Child
from pidd_serve.protocol.wire import Json
from pidd_serve.run.layout import Layout
from pidd_serve.run.run import Run
from pidd_serve.util import logs
from pidd_serve.util.version import __version__

# A launcher such as npx may have to download the agent first. A program that speaks no ACP never answers.
INITIALIZE_WAIT_S: Final = 120.0

_KEY: Final = "acp.session"


class AgentSession:
    def __init__(self, run: Run, link: AgentConnection, hello: schema.InitializeResponse, login: Login) -> None:
        self.link, self.id = link, ""
        self.lost: tuple[str, str] | None = None  # The id of a session that should have been resumed, and why not.
        self.modes = Modes(schema.ResumeSessionResponse())
        can = hello.agent_capabilities or schema.AgentCapabilities()
        self.takes_images = bool(can.prompt_capabilities and can.prompt_capabilities.image)
        # Loading also sends the whole history back, only for us to drop it.
        can_resume = can.session_capabilities and can.session_capabilities.resume is not None
        self._way_back = "session/resume" if can_resume else "session/load" if can.load_session else None
        self.resumable = self._way_back is not None
        self._run, self._login = run, login
        self._cwd = os.path.realpath(run.work)
        self._kept, self._why_new = False, ""
        self.lacks_history = False  # The session began after the conversation did, and has not been told of it.

    async def open(self) -> None:
        while True:
            try:
                return await self._open()
            except acp.RequestError as error:
                if error.code != AUTH_REQUIRED or not await self._login.with_key():
                    hint = self.link.child.sandbox_hint(words(error, self.link.secrets))
                    raise self._failure(error, f" {hint}".rstrip()) from None

    async def choose_mode(self, *, approve: bool, confined: bool) -> None:
        try:
            await self.modes.choose(self.link, self.id, approve=approve, confined=confined)
        except acp.RequestError as error:
            raise await self.recover(error, " Its mode could not be set, so it got no prompt.") from None

    async def keep(self) -> None:
        """Make this the run's session. It waits for the first prompt, so that until then the old one can come back."""
        if self._kept:
            return
        if self._why_new:
            logs.warning("agent starts a new session", harness="acp", cause=self._why_new)
            said = f"The agent does not remember earlier turns, and gets their transcript: {self._why_new}"
            await self._run.append(_KEY, {"message": said})
        await self._save()
        self._kept, self.lost = True, None

    async def note_caught_up(self) -> None:
        self.lacks_history = False
        await self._save()

    async def _save(self) -> None:
        saved = {"id": self.id, "cwd": self._cwd, "resumable": self.resumable, "lacksHistory": self.lacks_history}
        await self._run.remember(_KEY, saved)

    async def recover(self, error: acp.RequestError, remark: str = "") -> PiddError:
        """Mend what can be mended after an error in the open session, and return the error that the turn gets."""
        ours = self._failure(error, remark)
        if isinstance(ours, ProcessLost):
            await self.link.close()
        elif forgot_session(error):
            await self.link.close()
            return TransientError(ours.message, retry_after=0)
        elif error.code == AUTH_REQUIRED and await self._login.with_key():
            # The key that the agent had stored has been replaced by the one in its environment.
            return TransientError("The agent had to log in again.", retry_after=0)
        return ours

    def _failure(self, error: acp.RequestError, remark: str = "") -> PiddError:
        return failure(error, self.link.secrets, self._login.advice() if error.code == AUTH_REQUIRED else remark)

    async def _open(self) -> None:
        where = {"cwd": self._cwd, "mcpServers": []}
        if saved := await self._run.recall(_KEY):
            self._why_new = await self._take_up(saved, where)
            self.lacks_history = bool(self._why_new or saved.get("lacksHistory"))
            if not self._why_new:
                self.id, self._kept, self.lost = saved["id"], True, None
                return
            self.lost = (saved["id"], self._why_new) if saved["resumable"] else None
        opened = await self.link.request("session/new", where, schema.NewSessionResponse)
        self.id, self.modes = opened.session_id, Modes(opened)

    async def _take_up(self, saved: Json, where: Json) -> str:
        """Returns why the saved session could not be taken up, or nothing if it was."""
        if saved["cwd"] != self._cwd:
            # Agents tie a session to its directory, so this one would act on the original's files.
            return "the run was forked or moved, and the session belongs to the old directory."
        if self._way_back is None:
            return "the agent cannot resume sessions."
        try:
            opened = await self.link.request(
                self._way_back, {"sessionId": saved["id"], **where}, schema.ResumeSessionResponse
            )
        except acp.RequestError as error:
            if error.code == AUTH_REQUIRED or passes(error):  # The session is still there.
                raise
            return f"the agent answered: {words(error, self.link.secrets)}"
        self.modes = Modes(opened)
        return ""


async def open_session(run: Run, child: Child, env: Mapping[str, str], secrets: Secrets) -> AgentSession:
    """Greet a new agent and open the session. On any failure the agent is killed."""
    link = AgentConnection(child, secrets)
    try:
        hello = await _initialize(link)
        saved_keys.prevent_snapshots(home := Layout(run.dir).home)
        login = Login(link, hello, env, home)
        session = AgentSession(run, link, hello, login)
        await session.open()
        login.remove_saved_key()  # An agent that was killed while it logged in may have left one.
    except BaseException:
        await link.close()
        raise
    return session


async def _initialize(link: AgentConnection) -> schema.InitializeResponse:
    remedy = "Check that the --acp command starts an agent in its ACP mode, as `opencode acp` does."
    greeting = {
        "protocolVersion": acp.PROTOCOL_VERSION,
        "clientCapabilities": {
            "fs": {"readTextFile": False, "writeTextFile": False},
            "terminal": False,
            "session": {"notices": {}},  # Without this, agents put their warnings in the answer.
        },
        "clientInfo": {"name": "pidd-serve", "version": __version__},
    }
    try:
        async with asyncio.timeout(INITIALIZE_WAIT_S):
            hello = await link.request("initialize", greeting, schema.InitializeResponse)
    except TimeoutError:
        raise TurnFailed("error", f"The agent did not answer within {INITIALIZE_WAIT_S:g} s. {remedy}") from None
    except acp.RequestError as error:
        raise TurnFailed("error", f"The agent refused to start: {words(error, link.secrets)} {remedy}") from None
    except ProcessLost as lost:
        # One that gives up by itself, before it has said anything, would do the same on every retry.
        if await link.child.wait() >= 0:
            raise TurnFailed("error", f"The agent never answered. {remedy} {lost.message}") from None
        raise
    if hello.protocol_version != acp.PROTOCOL_VERSION:
        raise TurnFailed(
            "error",
            f"The agent speaks version {hello.protocol_version} of the protocol, and we speak {acp.PROTOCOL_VERSION}. "
            "Use a release of the agent that does too.",
        )
    return hello
