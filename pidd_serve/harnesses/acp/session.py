"""The run's conversation with its agent: opened once, and taken up again by each later agent process."""

from __future__ import annotations

import asyncio
import json
import os
from typing import Final

import acp
from acp import schema

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import PiddError, ProcessLost, TransientError, TurnFailed
from pidd_serve.harnesses.acp.connection import AgentConnection
from pidd_serve.harnesses.child import Child
from pidd_serve.protocol.wire import Json
from pidd_serve.run.run import Run
from pidd_serve.util import logs
from pidd_serve.util.version import __version__

# A launcher such as npx may have to download the agent first. A program that speaks no ACP never answers.
INITIALIZE_WAIT_S: Final = 120.0

_KEY: Final = "acp.session"
_AUTH_REQUIRED: Final = acp.RequestError.auth_required().code
_CANCELLED: Final = acp.RequestError.request_cancelled().code
_OVERLOADED: Final = acp.RequestError.overloaded().code


class AgentSession:
    def __init__(self, run: Run, link: AgentConnection, hello: schema.InitializeResponse) -> None:
        self.link, self.id = link, ""
        self.lost: tuple[str, str] | None = None  # The id of a session that should have been resumed, and why not.
        can = hello.agent_capabilities or schema.AgentCapabilities()
        self.takes_images = bool(can.prompt_capabilities and can.prompt_capabilities.image)
        # Loading also sends the whole history back, only for us to drop it.
        can_resume = can.session_capabilities and can.session_capabilities.resume is not None
        self._way_back = "session/resume" if can_resume else "session/load" if can.load_session else None
        self.resumable = self._way_back is not None
        self._run, self._logins = run, hello.auth_methods or []
        self._cwd = os.path.realpath(run.work)
        self._kept, self._why_new = False, ""

    async def open(self) -> None:
        where = {"cwd": self._cwd, "mcpServers": []}
        if saved := await self._run.recall(_KEY):
            self._why_new = await self._take_up(saved, where)
            if not self._why_new:
                self.id, self._kept = saved["id"], True
                return
            self.lost = (saved["id"], self._why_new) if saved["resumable"] else None
        self.id = (await self.link.request("session/new", where, schema.NewSessionResponse)).session_id

    async def keep(self) -> None:
        """Make this the run's session. It waits for the first prompt, so that until then the old one can come back."""
        if self._kept:
            return
        if self._why_new:
            logs.warning("agent starts a new session", harness="acp", cause=self._why_new)
            await self._run.append(_KEY, {"message": f"The agent does not remember earlier turns: {self._why_new}"})
        await self._run.remember(_KEY, {"id": self.id, "cwd": self._cwd, "resumable": self.resumable})
        self._kept, self.lost = True, None

    def failure(self, error: acp.RequestError) -> PiddError:
        message = f"The agent reported an error: {_words(self.link, error)}"
        if error.code == _OVERLOADED:
            return TransientError(message)
        if error.code == _AUTH_REQUIRED:
            ways = "; ".join(login.description or login.name for login in self._logins)
            message += " Log the agent in as this user, or set its key in the environment."
            message += f" It offers: {self.link.secrets.mask(ways)}" if ways else ""
        return TurnFailed("cancelled" if error.code == _CANCELLED else "error", message)

    async def _take_up(self, saved: Json, where: Json) -> str:
        """Returns why the saved session could not be taken up, or nothing if it was."""
        if saved["cwd"] != self._cwd:
            # A fork must not write to the original's session, which the agent keeps outside the run.
            return "the run was forked or moved, and the session belongs to the old directory."
        if self._way_back is None:
            return "the agent cannot resume sessions."
        try:
            await self.link.request(self._way_back, {"sessionId": saved["id"], **where}, schema.ResumeSessionResponse)
        except acp.RequestError as error:
            if error.code in (_AUTH_REQUIRED, _OVERLOADED):  # These pass, and the session is still there.
                raise
            return f"the agent answered: {_words(self.link, error)}"
        return ""


async def open_session(run: Run, child: Child, secrets: Secrets) -> AgentSession:
    """Greet a new agent and open the session. On any failure the agent is killed."""
    link = AgentConnection(child, secrets)
    try:
        session = AgentSession(run, link, await _initialize(link))
        try:
            await session.open()
        except acp.RequestError as error:
            raise session.failure(error) from None
    except BaseException:
        await link.close()
        raise
    return session


async def _initialize(link: AgentConnection) -> schema.InitializeResponse:
    remedy = "Check that the --acp command starts an agent in its ACP mode, as `opencode acp` does."
    greeting = {
        "protocolVersion": acp.PROTOCOL_VERSION,
        "clientCapabilities": {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False},
        "clientInfo": {"name": "pidd-serve", "version": __version__},
    }
    try:
        async with asyncio.timeout(INITIALIZE_WAIT_S):
            hello = await link.request("initialize", greeting, schema.InitializeResponse)
    except TimeoutError:
        raise TurnFailed("error", f"The agent did not answer within {INITIALIZE_WAIT_S:g} s. {remedy}") from None
    except acp.RequestError as error:
        raise TurnFailed("error", f"The agent refused to start: {_words(link, error)} {remedy}") from None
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


def _words(link: AgentConnection, error: acp.RequestError) -> str:
    details = "" if error.data is None else " " + json.dumps(link.secrets.mask(error.data))
    return f"{link.secrets.mask(str(error))}{details}"[:2000].removesuffix(".") + "."
