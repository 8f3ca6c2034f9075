"""Turns any run of journal messages into one that a strict provider takes. Pure.

The journal holds what happened: half answers, calls that an abort left without a result, results that came turns
later, and whatever an app appended.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Final

from pidd_serve.harnesses.model.exchange import NATIVE
from pidd_serve.protocol.wire import Json, blocks_of

OUTCOME_UNKNOWN: Final = (
    "This call was interrupted, and its outcome is unknown: it may have done all, some or none of its work. "
    "Check before you repeat it."
)
_TOOL_NAME_CHARS: Final = 64


def user_message(text: str) -> Json:
    return {"role": "user", "content": [{"type": "text", "text": text}]}


def tool_name(name: str) -> str:
    """The nearest name that every provider takes."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:_TOOL_NAME_CHARS] or "_"


def repaired(messages: Sequence[Json]) -> list[Json]:
    """The result starts and ends on the user's side, has no empty message, and follows calls with their results.

    The results are in the order of the calls. The ids are left as they are, since each provider has its own rules.
    """
    sent: list[Json] = []
    waiting: dict[str, list[Json]] = {}  # By the journal's call id: the results that stand in for real ones.
    for message in messages:
        if message["role"] == "user":
            sent.append({"role": "user", "content": _input(message, "(empty message)")})
        elif message["role"] == "toolResult":
            if unanswered := waiting.get(str(message.get("toolCallId"))):
                unanswered.pop(0).update(content=_input(message, "(no output)"), isError=bool(message.get("isError")))
        else:
            said, stand_ins = _said(message)
            if not said["content"]:
                continue
            if sent and sent[-1]["role"] == "assistant":
                sent.append(user_message("Go on."))
            sent += [said, *(result for _, result in stand_ins)]
            for id in dict(stand_ins):  # Some servers give every call the same id. A result is for the newest.
                waiting[id] = [result for each, result in stand_ins if each == id]
    if not sent or sent[0]["role"] != "user":
        sent.insert(0, user_message("(The conversation begins.)"))
    return [*sent, user_message("Go on.")] if sent[-1]["role"] == "assistant" else sent


def _input(message: Json, if_empty: str) -> list[Json]:
    kept = [block for block in blocks_of(message["content"]) if block["type"] == "image" or _has_text(block)]
    return kept or [{"type": "text", "text": if_empty}]


def _said(message: Json) -> tuple[Json, list[tuple[str, Json]]]:
    """An assistant's message, and a stand-in for the result of each of its calls."""
    content, stand_ins = [], []
    for block in blocks_of(message["content"]):
        if block["type"] == "toolCall":
            id, name, arguments = block["id"], tool_name(block["name"]), block.get("arguments")
            arguments = arguments if isinstance(arguments, dict) else {}
            content.append({"type": "toolCall", "id": id, "name": name, "arguments": arguments})
            result = {"role": "toolResult", "toolCallId": id, "toolName": name, "isError": True}
            stand_ins.append((id, {**result, "content": [{"type": "text", "text": OUTCOME_UNKNOWN}]}))
        elif _has_text(block):  # Thinking goes back only inside the provider's own message, with its signature.
            content.append(block)
    own: Json = {name: message[name] for name in (NATIVE, "model") if name in message}
    return {"role": "assistant", "content": content, **own}, stand_ins


def _has_text(block: Json) -> bool:
    return block["type"] == "text" and bool(block["text"].strip())
