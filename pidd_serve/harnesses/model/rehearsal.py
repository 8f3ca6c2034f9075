"""A model call that never leaves the process. The SDKs build much on first use, and a fork inherits that work."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Final, TypeVar

import httpx2

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import PiddError
from pidd_serve.harnesses.model.exchange import NATIVE, Prompt, Reply
from pidd_serve.harnesses.model.provider import Provider
from pidd_serve.harnesses.model.repair import repaired, user_message
from pidd_serve.harnesses.model.tools import ASK_USER
from pidd_serve.protocol.wire import Json

T = TypeVar("T")

_CHUNK: Final = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
_CALL: Final = {"index": 0, "id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
_MESSAGE: Final = {"id": "1", "type": "message", "role": "assistant", "model": "m", "content": []}
_RESPONSE: Final = {"id": "1", "object": "response", "created_at": 1, "model": "m", "output": []}
_USAGE: Final = {"input_tokens": 1, "output_tokens": 1}
_ITEM: Final = {"type": "function_call", "id": "fc_1", "call_id": "1", "name": "f", "arguments": ""}

# A reply with text and a tool call in each protocol, by the last word of its path.
_STREAMS: Final[dict[str, list[Json]]] = {
    "completions": [
        {**_CHUNK, "choices": [{"index": 0, "delta": {"content": "a", "tool_calls": [_CALL]}, "finish_reason": None}]},
        {**_CHUNK, "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]},
        {**_CHUNK, "choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}},
    ],
    "messages": [
        {"type": "message_start", "message": {**_MESSAGE, "usage": _USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "content_block_start",
            "index": 1,
            "content_block": {"type": "tool_use", "id": "1", "name": "f", "input": {}},
        },
        {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": "{}"}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": _USAGE},
        {"type": "message_stop"},
    ],
    "responses": [
        {"type": "response.created", "response": {**_RESPONSE, "status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": _MESSAGE},
        {"type": "response.output_text.delta", "item_id": "1", "content_index": 0, "delta": "a"},
        {"type": "response.output_item.added", "output_index": 1, "item": _ITEM},
        {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": "{}"},
        {"type": "response.completed", "response": {**_RESPONSE, "status": "completed", "usage": _USAGE}},
    ],
}


class _Inline(ThreadPoolExecutor):
    """The kernel still lists a thread for a moment after it has been joined, so none is started."""

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


class _Nobody:
    def __init__(self) -> None:
        self.secrets = Secrets()

    def stream(self, text: str) -> None: ...

    def think(self, text: str) -> None: ...

    def alive(self) -> None: ...


def rehearse(make: Callable[[httpx2.AsyncBaseTransport], Provider]) -> None:
    """It starts no thread, unless the caller's is running an event loop already."""
    provider = make(httpx2.MockTransport(_answer))
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        _on_new_loop(provider)
    else:
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_on_new_loop, provider).result()


def _on_new_loop(provider: Provider) -> None:
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        loop.set_default_executor(_Inline())
        loop.run_until_complete(_converse(provider))
        loop.run_until_complete(loop.shutdown_asyncgens())


async def _converse(provider: Provider) -> None:
    messages = [user_message("a")]
    try:
        # A setting that the library refuses will fail the first real call too, where the user sees it.
        with contextlib.suppress(PiddError):
            for _ in range(2):  # The second request holds a reply and a tool's result.
                await provider.call(_Nobody(), Prompt("a", repaired(messages), [ASK_USER]), reply := Reply())
                messages.append({"role": "assistant", "content": reply.content, NATIVE: reply.native})
    finally:
        await provider.close()


def _answer(request: httpx2.Request) -> httpx2.Response:
    events = _STREAMS[request.url.path.rpartition("/")[2]]
    body = "".join(f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in events)
    return httpx2.Response(200, headers={"Content-Type": "text/event-stream"}, text=body)
