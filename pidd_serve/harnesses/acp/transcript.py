"""Turns one prompt's updates into our events and messages.

However an agent reports a tool call, clients get it once and in one order: the assistant's message that holds it,
`tool_execution_start` with the same arguments, any updates, `tool_execution_end`, and the result's message.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, Final

from acp import schema

from pidd_serve.access.secrets import Secrets
from pidd_serve.harnesses.acp.connection import parse
from pidd_serve.harnesses.acp.terminal import Terminal
from pidd_serve.limits import MAX_VALUE_BYTES
from pidd_serve.protocol.codec import too_large
from pidd_serve.protocol.wire import Json, as_text, text_of
from pidd_serve.run.run import Run
from pidd_serve.turns.turn import Turn

_CHUNKS: Final = {"agent_message_chunk": "text", "agent_thought_chunk": "thinking"}
_UNFINISHED: Final = "The prompt ended before the agent reported this call's result, so its outcome is unknown."
# How many messages are held at once while the journal is searched for calls that were cut.
_PAGE_MESSAGES: Final = 32


class _AgentCall:
    """A tool call. An agent names it first, and sends its arguments and its output in later updates."""

    def __init__(self, id: str, name: str, secrets: Secrets) -> None:
        self.id, self.name = id, name
        self.terminal = Terminal(secrets)
        self.title: str | None = None
        self.arguments: Json = {}
        self.output: list[Json] = []
        self.raw_output: Any = None
        self.paths: list[str] = []
        # claude-agent-acp and opencode send a pending call's first arguments while the model writes the rest.
        self.may_grow = False
        self.started = False


class Transcript:
    def __init__(self, t: Turn, name: str, secrets: Secrets, sandbox_hint: Callable[[str], str]) -> None:
        self._turn, self._name, self._secrets, self._sandbox_hint = t, name, secrets, sandbox_hint
        self._masked = secrets.stream()
        self._blocks: list[Json] = []  # Of the assistant message that is being streamed.
        self._type, self._pieces = "text", list[str]()  # Its last block, which may still grow.
        self._chars = self._appended = 0
        self._message_id: str | None = None
        self._calls: dict[str, _AgentCall] = {}
        self._finished: set[str] = set()
        self._outcomes: dict[str, str] = {}  # Why an open call will have no result of its own.

    async def take(self, update: Json) -> None:
        """Plans, modes, lists of commands and the like have no counterpart here, and are left out."""
        kind = str(update.get("sessionUpdate"))
        if kind in _CHUNKS:
            if chunk := parse(schema.ContentChunk, update):
                earlier, self._message_id = self._message_id, chunk.message_id or self._message_id
                if earlier not in (None, self._message_id) and self._pieces and self._type == _CHUNKS[kind]:
                    self._add(_CHUNKS[kind], _text("\n\n"))  # Another message, which must not run into the last.
                self._add(_CHUNKS[kind], _block(chunk.content))
        elif kind in ("tool_call", "tool_call_update") and (change := parse(schema.ToolCallUpdate, update)):
            if kind == "tool_call":
                self._finished.discard(change.tool_call_id)  # Some models number their calls afresh in each reply.
            if change.tool_call_id not in self._finished:
                await self._advance(change)
        elif kind == "notice" and (notice := parse(schema.Notice, update)):
            message = ": ".join(filter(None, (notice.title, notice.description)))
            await self._turn.run.append(
                "acp.notice", self._secrets.mask({"severity": notice.severity, "message": message})
            )

    async def question(self, asked: schema.ToolCallUpdate) -> str:
        """Journal the call that needs permission, and describe it by the request and by earlier updates."""
        call = self._call(asked)
        if asked.raw_input and not call.started:
            call.arguments = self._arguments(asked.raw_input)
        if asked.tool_call_id in self._finished:
            del self._calls[asked.tool_call_id]
        else:
            await self._start(call)
        arguments = self._arguments(asked.raw_input) if asked.raw_input else call.arguments
        title = call.title if call.title not in (None, call.name) else ""
        lines = [f"Allow {call.name}? {title}".rstrip(), json.dumps(arguments, ensure_ascii=False) if arguments else ""]
        question = "\n".join(filter(None, [*lines, self._secrets.mask(text_of(_output(asked) or call.output))]))
        return "\n".join([question, *(path for path in call.paths if path not in question)])

    def awaits_pause(self) -> bool:
        return self._masked.awaits_pause or any(not (call.started or call.may_grow) for call in self._calls.values())

    async def pause(self) -> None:
        """Show what was kept back in case more followed at once."""
        self._stream(self._masked.pause())
        for call in self._calls.values():
            if not call.may_grow:
                await self._start(call)

    def deny(self, id: str) -> None:
        self._outcomes[id] = "denied"

    async def finish(self) -> None:
        """Let out the text that was held back, and give every open call a result."""
        self._end_block()
        for id, call in list(self._calls.items()):
            so_far = _masked_so_far(self._secrets, call.output) or _texts(call.terminal.so_far())
            call.output = [*so_far, _text(_UNFINISHED)]
            self._outcomes.setdefault(id, "interrupted")
            await self._end_call(id, failed=True)

    async def end_cut_calls(self) -> None:
        """Give a result to each call that an earlier prompt left in the journal without one."""
        for block in await _unanswered(self._turn.run):
            call = self._calls[block["id"]] = _AgentCall(block["id"], block["name"], self._secrets)
            call.started = True
        await self.finish()
        self._finished.clear()

    def message(self, stop_reason: str, *last: Json) -> Json:
        """Take what has been streamed since the last message."""
        self._end_block()
        blocks, self._blocks, self._chars = [*self._blocks, *last], [], 0
        return {"role": "assistant", "content": blocks or [_text("")], "stopReason": stop_reason}

    def _add(self, type_: str, block: Json) -> None:
        self._chars += len(block.get("text") or block.get("data") or "")
        if self._chars > MAX_VALUE_BYTES:
            raise too_large("The agent's message")
        if block["type"] == "image":
            self._end_block()
            self._blocks.append(block)
            return
        if type_ != self._type:
            self._end_block()
            self._type = type_
        self._stream(self._masked.feed(block["text"]))

    def _stream(self, text: str) -> None:
        if text:
            self._pieces.append(text)
            (self._turn.stream if self._type == "text" else self._turn.think)(text)

    def _end_block(self) -> None:
        self._stream(self._masked.end())
        if self._pieces:
            self._blocks.append({"type": self._type, self._type: "".join(self._pieces)})
            self._pieces = []

    def _call(self, change: schema.ToolCallUpdate) -> _AgentCall:
        id = change.tool_call_id
        if id not in self._calls:
            name = change.name or change.title or change.kind or "tool"
            self._calls[id] = _AgentCall(self._secrets.mask(id), self._secrets.mask(name), self._secrets)
        call = self._calls[id]
        if change.name and not call.started:
            call.name = self._secrets.mask(change.name)
        call.title = self._secrets.mask(change.title) or call.title
        if change.locations is not None:
            call.paths = self._secrets.mask([location.path for location in change.locations])
        return call

    def _arguments(self, raw: Any) -> Json:
        masked: Json = self._secrets.mask(raw if isinstance(raw, dict) else {"input": raw})
        return masked

    async def _advance(self, change: schema.ToolCallUpdate) -> None:
        call, over = self._call(change), change.status in ("completed", "failed")
        if change.raw_input is not None:
            call.arguments, call.may_grow = self._arguments(change.raw_input), True
        if change.content == []:
            call.output = []
        if change.raw_output is not None:
            call.raw_output = change.raw_output
        printed = call.terminal.take(change.field_meta or {})
        output = _output(change)
        if over and not output and not call.output:
            output = _texts(call.terminal.end() or self._raw_text(call))
        changed = bool(output) and output != call.output
        call.output = output or call.output
        if over:
            await self._end_call(change.tool_call_id, failed=change.status == "failed")
            return
        if change.status == "in_progress" or printed:
            await self._start(call)
        if changed and call.started:
            self._emit("update", call, partialResult={"content": _masked_so_far(self._secrets, call.output)})
        elif printed:
            self._emit("update", call, partialResult={"content": [_text(call.terminal.preview)]})

    def _raw_text(self, call: _AgentCall) -> str:
        return "" if call.raw_output is None else as_text(self._secrets.mask(call.raw_output))

    async def _start(self, call: _AgentCall) -> None:
        if not call.started:
            call.started = True
            block = {"type": "toolCall", "id": call.id, "name": call.name, "arguments": call.arguments}
            await self._append(self.message("toolUse", block))
            self._emit("start", call, args=call.arguments)

    async def _end_call(self, id: str, *, failed: bool) -> None:
        call = self._calls.pop(id)
        self._finished.add(id)
        await self._start(call)
        content = self._secrets.mask(call.output)
        if hint := self._sandbox_hint(text_of(content)):
            content.append(_text(f"\n[{hint}]"))
        self._emit("end", call, result={"content": content}, isError=failed)
        result = {"role": "toolResult", "toolCallId": id, "toolName": call.name, "content": content, "isError": failed}
        outcome = self._outcomes.pop(id, None)
        await self._append(result | {"outcome": outcome} if failed and outcome else result)

    def _emit(self, phase: str, call: _AgentCall, **fields: object) -> None:
        self._turn.emit({"type": f"tool_execution_{phase}", "toolCallId": call.id, "toolName": call.name, **fields})

    async def _append(self, message: Json) -> None:
        self._appended += 1
        await self._turn.append_message(f"{self._name}/message-{self._appended}", message)


async def _unanswered(run: Run) -> list[Json]:
    """The tool calls since the newest input that have no result, oldest first."""
    calls: list[Json] = []
    answered, before = set[str](), None
    while page := await run.entries(before=before, limit=_PAGE_MESSAGES, messages=True):
        before = page[0]["id"]
        for message in (entry["model"][0] for entry in reversed(page)):
            if message["role"] == "user":
                return calls
            if message["role"] == "toolResult":
                answered.add(message.get("toolCallId"))
            elif isinstance(message["content"], list):
                made = [block for block in message["content"] if block["type"] == "toolCall"]
                calls[:0] = [block for block in made if block["id"] not in answered]
                answered -= {block["id"] for block in made}  # An id may have been used before.
    return calls


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _texts(text: str) -> list[Json]:
    return [_text(text)] if text else []


def _block(content: object) -> Json:
    """One of the protocol's content blocks as one of ours."""
    if isinstance(content, schema.TextContentBlock):
        return _text(content.text)
    if isinstance(content, schema.ImageContentBlock):
        return {"type": "image", "data": content.data, "mimeType": content.mime_type}
    if isinstance(content, schema.ResourceContentBlock):
        return _text(content.uri)
    if isinstance(content, schema.EmbeddedResourceContentBlock):
        resource = content.resource
        return _text(resource.text if isinstance(resource, schema.TextResourceContents) else resource.uri)
    return _text("[audio]")


def _output(change: schema.ToolCallUpdate) -> list[Json]:
    """Each update gives all of a call's content so far."""
    blocks = []
    for item in change.content or ():
        if isinstance(item, schema.ContentToolCallContent):
            blocks.append(_block(item.content))
        elif isinstance(item, schema.FileEditToolCallContent):
            before = f"before:\n{item.old_text}\n" if item.old_text else ""
            blocks.append(_text(f"{item.path}\n{before}after:\n{item.new_text}"))
    return blocks


def _masked_so_far(secrets: Secrets, output: list[Json]) -> list[Json]:
    """Output that is still growing may end in the first half of a key."""
    return [_text(secrets.split(block["text"])[0]) if block["type"] == "text" else block for block in output]
