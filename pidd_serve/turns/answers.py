"""A turn's answer: the part that is streamed, what a cut leaves of it, and the final message.

A replay is silent up to the last thing that was stored, so the text that was streamed before then never comes
again. The turn's notes say where that text is: `kept` is how much of the partial answer it makes up, and `cut` lists
the messages that earlier cuts left, each with the length of that part.
"""

from __future__ import annotations

from pidd_serve.errors import BadValueError
from pidd_serve.limits import MAX_VALUE_BYTES
from pidd_serve.protocol.attachments import file_block, files_of
from pidd_serve.protocol.codec import too_large
from pidd_serve.protocol.values import jsonable
from pidd_serve.protocol.wire import MESSAGE_KINDS, Json, assistant_message, blocks_of, encode_message
from pidd_serve.run.partial_answer import PartialAnswer
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx


def keep(tx: Tx, partial: PartialAnswer, turn: Request, heard: int) -> None:
    """No later pass will stream again what has been streamed so far."""
    if partial.open:
        partial.save(tx)
        turn.notes["kept"] = partial.chars
    turn.notes["heard"] = heard
    tx.save(turn)


def appended(tx: Tx, turn: Request, heard: int) -> None:
    """The newest entry is an assistant message. It is the turn's answer so far, in place of all that was streamed."""
    turn.answer, turn.notes["heard"] = tx.last_id, heard
    turn.notes.pop("kept", None)
    turn.notes.pop("cut", None)
    tx.save(turn)


def final_message(tx: Tx, partial: PartialAnswer, turn: Request, returned: object) -> str | None:
    """The encoded message that a return value stands for. None stands for what was streamed, if anything was.

    Any value but a text or a message is the `data` of a message whose text is what was streamed.
    """
    data = {}
    if not (returned is None or isinstance(returned, str) or _is_message(returned)):
        data, returned = {"data": jsonable(returned, "What the turn function returned")}, None
    if returned is None:
        if not (data or partial.open or "cut" in turn.notes or ("attached" in turn.notes and turn.answer is None)):
            return None
        if partial.chars > MAX_VALUE_BYTES:
            raise too_large("The streamed answer")
        earlier = [_first_text(tx.entry(id)["model"][0], chars) for id, chars in turn.notes.get("cut", ())]
        returned = "".join(earlier) + partial.text(tx)
    if isinstance(returned, str):
        message = assistant_message(returned) | data
        message["content"][:0] = partial.thinking(tx)
    elif isinstance(returned, dict) and returned.get("role") == "assistant":
        message = returned
    else:
        raise BadValueError("The turn function returned a message that is not an assistant's.")
    encoded = encode_message(message)[1]
    if paths := turn.notes.get("attached"):
        content = [block for block in blocks_of(message["content"]) if block.get("text") != ""]
        added = [file_block(path) for path in paths if path not in files_of(content)]
        encoded = encode_message({**message, "content": content + added})[1]
    return encoded


def files_message(turn: Request) -> str | None:
    """For a turn that has appended its answer itself, what it has attached follows in a message of its own."""
    blocks = [*map(file_block, turn.notes.get("attached", ()))]
    return encode_message({"role": "assistant", "content": blocks})[1] if blocks else None


def _is_message(value: object) -> bool:
    role = value.get("role") if isinstance(value, dict) and "content" in value else None
    return isinstance(role, str) and role in MESSAGE_KINDS


def _first_text(message: Json, chars: int) -> str:
    """The text within a message's first `chars` characters, thinking counted."""
    text = ""
    for block in message["content"]:
        text += block.get("text", "")[:chars]
        chars = max(chars - len(block[block["type"]]), 0)
    return text
