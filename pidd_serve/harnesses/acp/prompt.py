"""One prompt: the input goes to the agent, and its updates and permission requests are dealt with in order."""

from __future__ import annotations

import asyncio
import re
from pathlib import Path
from typing import Final

import acp

from pidd_serve.door.child_kinds import confined_kinds
from pidd_serve.errors import TurnFailed
from pidd_serve.harnesses.acp.connection import Inbox, Permission, PromptResponse
from pidd_serve.harnesses.acp.failures import CodexFailure
from pidd_serve.harnesses.acp.recap import recap
from pidd_serve.harnesses.acp.session import AgentSession
from pidd_serve.harnesses.acp.transcript import Transcript
from pidd_serve.harnesses.attachments import file_note, with_files_shown
from pidd_serve.harnesses.child import unless_stopped
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.attachments import files_of
from pidd_serve.protocol.wire import Content, Json, base64_of, blocks_of, text_of
from pidd_serve.turns.turn import Turn
from pidd_serve.util.tasks import resolve

# Some agents leave a call `pending` all the while it runs. After this much silence it counts as started.
_PENDING_QUIET_S: Final = 1.0

_COMMAND: Final = re.compile(r"/[\w:-]+(\s|$)")
_STOP_REASONS: Final = {"end_turn": "stop", "max_tokens": "length", "max_turn_requests": "length"}
_FAILURES: Final = {"refusal": "The agent refused to go on.", "cancelled": "The agent cancelled the prompt by itself."}
# In order of preference, so that one answer settles no more than one request where the agent allows that.
_OPTION_KINDS: Final = {True: ("allow_once", "allow_always"), False: ("reject_once", "reject_always")}


class AgentPrompt:
    def __init__(self, t: Turn, session: AgentSession, name: str, *, approve: bool, note: str | None) -> None:
        self._turn, self._session, self._name, self._approve = t, session, name, approve
        self._note = note  # Goes before the input, when an earlier prompt for it did not finish.
        self._transcript = Transcript(t, name, session.link.secrets, session.link.child.sandbox_hint)
        self._asks: list[asyncio.Task[None]] = []
        self._codex_failure = CodexFailure()
        self._refused = False  # A person has refused a permission.
        self.error: Exception | None = None  # What `run` raised. An effect keeps only its name and text.

    async def run(self) -> Json:
        """Returns the final message."""
        try:
            return await unless_stopped(self._turn, self._run())
        except Exception as error:
            self.error = error
            raise

    async def _run(self) -> Json:
        link = self._session.link
        blocks = [{"type": "text", "text": self._note}] if self._note else []
        blocks += await _blocks(self._turn.content, self._turn.run.work, images=self._session.takes_images)
        if self._note:
            await self._transcript.end_cut_calls()
        # An agent knows its own commands, such as /compact, only at the start of a prompt.
        catches_up = self._session.lacks_history and not _COMMAND.match(text_of(self._turn.content))
        if catches_up and (earlier := await recap(self._turn)):
            blocks.insert(0, {"type": "text", "text": well_formed(earlier)})
        await self._session.choose_mode(approve=self._approve, confined="acp" in confined_kinds(self._turn.options))
        await self._session.keep()
        reply, inbox = link.prompt(self._session.id, blocks)
        try:
            await self._follow(inbox)
        finally:
            for ask in self._asks:
                ask.cancel()
            await link.end_prompt(reply)
        for ask in self._asks:
            if ask.done() and not ask.cancelled():
                ask.result()
        await self._transcript.finish()
        answer = await self._answer(reply.result())
        if catches_up:  # Only now, since an agent may drop a prompt that failed.
            await self._session.note_caught_up()
        return answer

    async def _answer(self, outcome: PromptResponse | Exception) -> Json:
        if isinstance(outcome, PromptResponse):
            outcome = self._codex_failure.error() or outcome
        if isinstance(outcome, Exception):
            raise await self._session.recover(outcome) if isinstance(outcome, acp.RequestError) else outcome
        # codex-acp takes a refusal as a cancel. The person has decided, so nothing has failed.
        reason = "end_turn" if outcome.stop_reason == "cancelled" and self._refused else outcome.stop_reason
        if reason in _FAILURES:
            raise TurnFailed(reason, _FAILURES[reason])
        return self._transcript.message(_STOP_REASONS[reason]) | _usage(outcome.usage)

    async def _follow(self, inbox: Inbox) -> None:
        while True:
            try:
                async with asyncio.timeout(_PENDING_QUIET_S if self._transcript.awaits_pause() else None):
                    item = await inbox.take()
            except TimeoutError:
                await self._transcript.pause()
                continue
            if item is None:
                return
            self._turn.alive()
            if isinstance(item, Permission):
                await self._permit(item)
            elif not self._codex_failure.take(item):
                self._session.modes.take(item)
                await self._transcript.take(item)

    async def _permit(self, permission: Permission) -> None:
        question = await self._transcript.question(permission.request.tool_call)
        if not self._approve:
            _choose(permission, True)
            return

        async def ask(name: str) -> None:
            try:
                allowed = await self._turn.ask(name, question, choices=[True, False])
                self._refused = self._refused or not allowed
                if not allowed:
                    self._transcript.deny(permission.request.tool_call.tool_call_id)
                _choose(permission, allowed)
            except Exception:
                resolve(permission.choice, None)
                raise

        # In a task of its own: other calls go on meanwhile, and the agent may withdraw its request, or die.
        task = asyncio.create_task(ask(f"{self._name}/permission-{len(self._asks) + 1}"))
        permission.choice.add_done_callback(lambda _: task.cancel())
        self._asks.append(task)


def _choose(permission: Permission, allowed: bool) -> None:
    options = permission.request.options
    fitting = (option.option_id for kind in _OPTION_KINDS[allowed] for option in options if option.kind == kind)
    resolve(permission.choice, next(fitting, None))


def _usage(reported: object) -> Json:
    """The field `usage` of a message, if the agent has reported any."""
    counts = reported if isinstance(reported, dict) else {}
    names = ("inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens", "totalTokens")
    fresh, output, read, written, total = (n if type(n := counts.get(name)) is int and n > 0 else 0 for name in names)
    if not total:
        return {}
    # The protocol counts cached tokens as input and thoughts as output. opencode counts both apart.
    if fresh + output >= total:
        fresh = max(fresh - read - written, 0)
    elif fresh:
        output = max(total - fresh - read - written, output)
    return {"usage": {"input": fresh, "output": output, "cacheRead": read, "cacheWrite": written, "totalTokens": total}}


async def _blocks(content: Content, work: Path, *, images: bool) -> list[Json]:
    """An attached file is named in text. Every agent passes that on, where some would read a linked resource whole."""
    blocks: list[Json] = []
    if images and files_of(content):
        content = await asyncio.to_thread(with_files_shown, work, content)
    for block in blocks_of(content):
        if block["type"] == "text":
            blocks.append({"type": "text", "text": well_formed(block["text"])})
        elif block["type"] == "file":
            blocks.append({"type": "text", "text": file_note(block["path"])})
        elif block["type"] == "image":
            if not images:
                raise TurnFailed("error", "This agent takes no images. Send the input again with text alone.")
            blocks.append({"type": "image", "data": base64_of(block), "mimeType": block["mimeType"]})
    return blocks
