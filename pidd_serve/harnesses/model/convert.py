"""Between the journal's messages and pydantic-ai's."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any, Final

from pydantic import ValidationError
from pydantic_ai import messages as ai

from pidd_serve.access.secrets import Secrets
from pidd_serve.errors import BadRequestError
from pidd_serve.harnesses.model import images
from pidd_serve.harnesses.model.exchange import NATIVE, Prompt, Reply
from pidd_serve.harnesses.surrogates import well_formed
from pidd_serve.protocol.codec import decode_body, encode
from pidd_serve.protocol.wire import Json

# A part with none of these is all in its block.
_BEYOND_BLOCKS: Final = ("id", "signature", "provider_details")
# OpenAI's limit, which is the lowest.
_CALL_ID_CHARS: Final = 40


def outgoing(prompt: Prompt, model: str, *, ids_may_repeat: bool) -> list[ai.ModelMessage]:
    """`ids_may_repeat` is for chat completions, where a result belongs to the call just before it."""
    sent: list[ai.ModelMessage] = []
    ids: set[str] = set()
    unanswered: list[ai.ToolCallPart] = []
    system = "\n\n".join(dict.fromkeys(filter(None, [prompt.system, *(tool.instructions for tool in prompt.tools)])))
    parts: list[ai.ModelRequestPart] = [ai.SystemPromptPart(well_formed(system))] if system else []
    for message in prompt.messages:
        if message["role"] == "assistant":
            sent += [ai.ModelRequest(parts)] if parts else []
            response, own = _restored(message) or _response(message), message.get("model") == model
            sent.append(response)
            parts, unanswered = [], response.tool_calls
            _fit_ids(unanswered, set() if own and ids_may_repeat else ids, own=own)
            ids.update(call.tool_call_id for call in unanswered)
        elif message["role"] == "user":
            parts.append(ai.UserPromptPart(content_of(message)))
        else:
            outcome: Any = "failed" if message["isError"] else "success"
            call = unanswered.pop(0)
            parts.append(ai.ToolReturnPart(call.tool_name, content_of(message), call.tool_call_id, outcome=outcome))
    return [*sent, ai.ModelRequest(parts)]


def _fit_ids(calls: list[ai.ToolCallPart], taken: set[str], *, own: bool) -> None:
    """An id goes back as it came if it can, since Kimi reads its own. The library replaces forbidden characters."""
    for call in calls:
        id, number = call.tool_call_id, len(taken)
        while not id or id in taken or not (own or len(id) <= _CALL_ID_CHARS):
            id, number = f"call_r{number}", number + 1
        call.tool_call_id = id
        taken.add(id)


def content_of(message: Json) -> str | list[str | ai.BinaryContent]:
    texts, pictures = [], []
    for block in message["content"]:
        if block["type"] == "text":
            texts.append(well_formed(block["text"]))
        elif image := images.decoded(block):
            # A user's text may point at the images around it, so their order is kept.
            pictures.append((len(texts), ai.BinaryContent(image[0], media_type=image[1])))
        else:
            texts.append("[An image that cannot be shown: it is not PNG, JPEG, GIF or WebP in base64.]")
    if not pictures:
        return "\n".join(texts)
    content: list[str | ai.BinaryContent] = [*texts]
    for place, picture in reversed(pictures):
        content.insert(place, picture)
    return content


def _response(message: Json) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = []
    for block in message["content"]:
        if block["type"] == "text":
            parts.append(ai.TextPart(well_formed(block["text"])))
        else:
            parts.append(ai.ToolCallPart(*_call(block)))
    return ai.ModelResponse(parts)


def _call(block: Json) -> tuple[str, Json, str]:
    return block["name"], well_formed(block["arguments"]), well_formed(block["id"])


def _restored(message: Json) -> ai.ModelResponse | None:
    """The provider's own message, with the tool calls as the view has repaired them."""
    if NATIVE not in message:
        return None
    try:
        (response,) = ai.ModelMessagesTypeAdapter.validate_python([well_formed(message[NATIVE])])
    except ValidationError:  # Another release of the library wrote it. The blocks still say what was said.
        return None
    calls = [block for block in message["content"] if block["type"] == "toolCall"]
    if not isinstance(response, ai.ModelResponse) or len(response.tool_calls) != len(calls):
        return None
    for part, block in zip(response.tool_calls, calls, strict=True):
        part.tool_name, part.args, part.tool_call_id = _call(block)
    response.parts = [part for part in response.parts if not isinstance(part, ai.TextPart) or part.content.strip()]
    return response


def fill(reply: Reply, response: ai.ModelResponse, secrets: Secrets) -> None:
    """Put a response, whole or not, into a reply, masked."""
    reply.cut_short = response.finish_reason == "length"
    for part in response.parts:
        if isinstance(part, ai.TextPart) and part.content:
            reply.content.append({"type": "text", "text": secrets.mask(part.content)})
        elif isinstance(part, ai.ThinkingPart) and part.content:
            reply.content.append({"type": "thinking", "thinking": secrets.mask(part.content)})
        elif isinstance(part, ai.ToolCallPart):
            arguments, fault = _arguments(part, secrets)
            if reply.cut_short and part is response.parts[-1]:
                fault = "The reply reached its length limit in the middle of this call. Make a shorter one."
            if fault:
                reply.unreadable[len(reply.content)] = fault
            call = {"id": part.tool_call_id, "name": part.tool_name, "arguments": arguments}
            reply.content.append({"type": "toolCall", **secrets.mask(call)})


def native(response: ai.ModelResponse, secrets: Secrets) -> Json | None:
    # Once Anthropic has dropped stale thinking, every later request must ask for the same. This is its record.
    dropped = "input_transformations" in (response.provider_details or {})
    if not dropped and not any(getattr(part, name, None) for part in response.parts for name in _BEYOND_BLOCKS):
        return None
    if response.thinking != secrets.mask(response.thinking):  # Masked, it would no longer fit its signature.
        return None
    parts = []
    for part in response.parts:
        if isinstance(part, ai.TextPart | ai.ThinkingPart):
            part = dataclasses.replace(part, content=well_formed(part.content))
        elif isinstance(part, ai.ToolCallPart):  # Its block has the arguments, which may be a whole file.
            name, id = well_formed([part.tool_name, part.tool_call_id])
            part = dataclasses.replace(part, tool_name=name, tool_call_id=id, args=None)
        parts.append(part)
    url = response.provider_url and re.sub(r"//[^/]*@", "//", response.provider_url, count=1)  # Less any password.
    whole = dataclasses.replace(response, parts=parts, provider_url=url)
    dumped: Json = secrets.mask(ai.ModelMessagesTypeAdapter.dump_python([whole], mode="json", exclude_none=True)[0])
    return dumped


def _arguments(part: ai.ToolCallPart, secrets: Secrets) -> tuple[Json, str | None]:
    text = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
    try:
        # As strict as for a client's body, so that whatever passes can be stored.
        arguments = decode_body(text.strip().encode(errors="backslashreplace") or b"{}")
    except BadRequestError:
        arguments = None
    if isinstance(arguments, dict):
        return arguments, None
    return {}, f"The arguments are not a valid JSON object. They begin {encode(secrets.mask(text)[:200])}."


def news(event: ai.ModelResponseStreamEvent) -> tuple[str, str]:
    """The type of block that an event adds to, and what it adds."""
    if isinstance(event, ai.PartDeltaEvent):
        if isinstance(event.delta, ai.TextPartDelta):
            return "text", event.delta.content_delta
        if isinstance(event.delta, ai.ThinkingPartDelta):
            return "thinking", event.delta.content_delta or ""
        if isinstance(event.delta, ai.ToolCallPartDelta):
            return "toolCall", str(event.delta.args_delta or "")
    elif isinstance(event, ai.PartStartEvent):
        if isinstance(event.part, ai.TextPart):
            return "text", event.part.content
        if isinstance(event.part, ai.ThinkingPart):
            return "thinking", event.part.content
        if isinstance(event.part, ai.ToolCallPart):
            return "toolCall", f"{event.part.tool_name}{event.part.args or ''}"
    return "", ""
