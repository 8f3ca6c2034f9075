"""The JSON-RPC connection to one running agent."""

from __future__ import annotations

import asyncio
import contextlib
import json
from typing import Any, Final, NamedTuple, TypeVar

import acp
from acp import schema
from acp.connection import Connection
from pydantic import BaseModel, ValidationError

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import BadValueError, PiddError, ProcessLost, TurnFailed
from pidd_serve.harnesses.child import Child
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json
from pidd_serve.util import logs
from pidd_serve.util.tasks import Tasks, finish_within, resolve

M = TypeVar("M", bound=BaseModel)

# How long an agent has to confirm a cancel before it is killed. It fits in an effect's default grace.
CANCEL_WAIT_S: Final = 2.0
# How long an agent has to exit, once its stdout has closed.
EXIT_WAIT_S: Final = 1.0
# With more updates than this waiting for the journal, the agent waits too.
_MAX_WAITING_UPDATES: Final = 64


class Permission(NamedTuple):
    request: schema.RequestPermissionRequest
    choice: asyncio.Future[str | None]  # An option's id. None says that the prompt was cancelled.


class PromptResponse(schema.PromptResponse):
    usage: Any = None  # A draft of the protocol has it, and agents send it, but the SDK leaves it out.


class Inbox:
    """One prompt's updates and permission requests, in order. None marks the end of the prompt."""

    def __init__(self) -> None:
        self._items: asyncio.Queue[Json | Permission | None] = asyncio.Queue()
        self.has_room = asyncio.Event()
        self.has_room.set()

    def put(self, item: Json | Permission | None) -> None:
        self._items.put_nowait(item)
        if self._items.qsize() >= _MAX_WAITING_UPDATES:
            self.has_room.clear()

    async def take(self) -> Json | Permission | None:
        item = await self._items.get()
        if self._items.qsize() < _MAX_WAITING_UPDATES:
            self.has_room.set()
        return item


class AgentConnection:
    def __init__(self, child: Child, secrets: Secrets) -> None:
        self.child, self.secrets = child, secrets
        self._tasks = Tasks()
        self._inbox: Inbox | None = None  # Outside a prompt updates are dropped, such as a loaded session's history.
        self._session_id = ""
        self._choices: set[asyncio.Future[str | None]] = set()
        self._cancelling: asyncio.Task[None] | None = None
        self._ended = False
        self._fault: BadValueError | None = None
        self._connection = Connection(self._handle, _Lines(self))

    async def request(self, method: str, params: Json, shape: type[M]) -> M:
        """Raises `acp.RequestError` for the agent's own refusal, and one of our errors for anything else."""
        try:
            result = await self._connection.send_request(method, params)
        except ConnectionError:
            raise await self._loss() from None
        parsed = parse(shape, {} if result is None else result)
        if parsed is None:
            shown = self.secrets.mask(json.dumps(result))[:500]
            raise TurnFailed("error", f"The agent's reply to {method} does not follow the protocol: {shown}")
        return parsed

    def prompt(self, session_id: str, blocks: list[Json]) -> tuple[asyncio.Task[Any], Inbox]:
        """Send a prompt. The task gives its response or its error. Call `end_prompt` whatever happens."""

        async def send() -> PromptResponse | Exception:
            try:
                params = {"sessionId": session_id, "prompt": blocks}
                return await self.request("session/prompt", params, PromptResponse)
            except (acp.RequestError, PiddError) as error:
                return error
            finally:
                inbox.put(None)

        inbox = Inbox()
        self._inbox, self._session_id = inbox, session_id
        return self._tasks.start(send()), inbox

    async def end_prompt(self, reply: asyncio.Task[Any]) -> None:
        """Cancel the prompt if it still runs. That goes on even if the caller is cancelled."""
        if self._inbox:
            self._inbox.has_room.set()  # Nobody takes from it any more, and the reply to the cancel must be read.
        self._inbox = None
        self._cancelling = self._tasks.start(self._cancel(reply))
        await asyncio.shield(self._cancelling)

    async def is_ready(self) -> bool:
        """Wait until the last prompt is over, and say whether the agent can take another."""
        if self._cancelling:
            await asyncio.shield(self._cancelling)
        return not self._ended and not self.child.exited.done()

    async def leave(self) -> None:
        if await self.is_ready():
            await self.child.ask_to_exit()
        await self.close()

    async def close(self) -> None:
        self._ended = True
        try:
            await self.child.close()
        finally:
            await self._connection.close()

    async def _cancel(self, reply: asyncio.Task[Any]) -> None:
        if not reply.done():
            with contextlib.suppress(ConnectionError):
                await self._connection.send_notification("session/cancel", {"sessionId": self._session_id})
        for choice in self._choices:
            resolve(choice, None)
        if not await finish_within(CANCEL_WAIT_S, [reply]):
            logs.warning("agent ignored a cancel", harness="acp", seconds=CANCEL_WAIT_S)
            await self.close()

    async def _loss(self) -> PiddError:
        if not self._fault:
            await finish_within(EXIT_WAIT_S, [self.child.exited])
        how = self.child.epitaph() if self.child.exited.done() else "closed its standard output."
        await self.child.close()
        return self._fault or ProcessLost(f"The agent {how}", pid=self.child.pid)

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        """Each call is a task of its own. They keep their order because none waits before it is in the inbox."""
        if is_notification:
            ours = (
                method == "session/update" and isinstance(params, dict) and params.get("sessionId") == self._session_id
            )
            if ours and self._inbox and isinstance(params.get("update"), dict):
                self._inbox.put(params["update"])
            return None
        if method != "session/request_permission":
            raise acp.RequestError.method_not_found(method)
        request = parse(schema.RequestPermissionRequest, params)
        if request is None:
            raise acp.RequestError.invalid_params()
        option = None
        if self._inbox:
            choice: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
            self._choices.add(choice)
            choice.add_done_callback(self._choices.discard)
            self._inbox.put(Permission(request, choice))
            option = await choice
        return {"outcome": {"outcome": "cancelled"} if option is None else {"outcome": "selected", "optionId": option}}

    async def next_message(self) -> Json | None:
        if self._inbox:
            await self._inbox.has_room.wait()
        try:
            while line := await self.child.read_line():
                with contextlib.suppress(ValueError):  # Launchers and agents print banners, which are no messages.
                    if isinstance(message := json.loads(line.decode(errors="replace")), dict):
                        return message
        except BadValueError as error:
            self._fault = error
        except RecursionError:
            self._fault = BadValueError("A message from the agent nests too deeply to be read.")
        self._ended = True
        return None


class _Lines:
    """The SDK's transport. Its own puts no bound on a line, and needs asyncio's streams."""

    def __init__(self, link: AgentConnection) -> None:
        self._child, self.receive = link.child, link.next_message

    async def send(self, message: Json) -> None:
        self._child.send(encode(message).encode() + b"\n")

    async def close(self) -> None:
        """The link closes the child."""


def parse(shape: type[M], value: object) -> M | None:
    """The SDK's typed client would log a message that does not fit, and with it any key that it holds."""
    try:
        return shape.model_validate(value, context=acp.WIRE_VALIDATION_CONTEXT)
    except ValidationError:
        logs.warning("agent message not understood", harness="acp", expected=shape.__name__)
        return None
