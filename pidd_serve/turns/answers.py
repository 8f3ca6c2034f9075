"""A turn's answer: the part that is streamed, what a cut leaves of it, and the final message.

A replay is silent up to the last thing that was stored, so the text that was streamed before then never comes
again. The turn's notes say where that text is: `kept` is its spans in the partial answer, and `cut` lists the
messages that earlier cuts left, each with such spans.
"""

from __future__ import annotations

from collections.abc import Iterable

from pidd_serve.errors import BadValueError
from pidd_serve.limits import MAX_VALUE_BYTES
from pidd_serve.protocol.attachments import file_block, files_of
from pidd_serve.protocol.codec import too_large
from pidd_serve.protocol.values import jsonable
from pidd_serve.protocol.wire import MESSAGE_KINDS, Json, assistant_message, blocks_of, encode_message
from pidd_serve.run.partial_answer import PartialAnswer
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.turns import spans


def keep(tx: Tx, partial: PartialAnswer, turn: Request, gaps: Iterable[spans.Span]) -> None:
    """No later pass will stream again what has been streamed so far, but for the `gaps`."""
    partial.save(tx)
    turn.notes["kept"] = spans.packed(spans.all_but(gaps, partial.chars))
    tx.save(turn)


def pieces(tx: Tx, partial: PartialAnswer) -> spans.Pieces:
    """In the order in which they were streamed."""
    partial.save(tx)
    return spans.Pieces(tx.partial_pieces())


def cut(tx: Tx, partial: PartialAnswer, turn: Request, stop_reason: str = "aborted") -> None:
    if kept := turn.notes.get("kept"):
        turn.notes["kept"] = spans.packed(pieces(tx, partial).by_block(spans.unpacked(kept)))
    partial.cut_for(tx, turn, stop_reason)


def appended(tx: Tx, turn: Request, heard: int) -> None:
    """The newest entry is an assistant message. It is the turn's answer so far, in place of all that was streamed."""
    turn.answer, turn.notes["heard"] = tx.last_id, heard
    forget_streamed(turn)
    tx.save(turn)


def forget_streamed(turn: Request) -> bool:
    """Returns whether there was anything to forget."""
    return any([turn.notes.pop("kept", None), turn.notes.pop("cut", None)])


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
        earlier = [_kept_text(tx.entry(id)["model"][0], kept) for id, kept in turn.notes.get("cut", ())]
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


def _kept_text(message: Json, kept: int | list[int]) -> str:
    blocks = spans.Pieces((n, block["type"], block[block["type"]]) for n, block in enumerate(message["content"]))
    return "".join(piece.text for span in spans.unpacked(kept) for piece in blocks.within(span) if piece.type == "text")
