"""Bringing stored inputs into the conversation: a turn's own, and the steers that it reads."""

from __future__ import annotations

from pidd_serve.door.inputs import DoorInput
from pidd_serve.protocol.codec import encode
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.turns.queue import Queue


def read_input(reads: Reads, entry: int) -> DoorInput:
    data = reads.entry(entry)["data"]
    return DoorInput(data["requestId"], data["content"], data["whenBusy"], data.get("by"), data.get("data"))


def say_once(tx: Tx, request: Request, input: DoorInput, content: str | None = None) -> None:
    """Append an input as the user's message, unless an earlier pass has. `content` is its JSON, if at hand."""
    if not request.notes.get("said"):
        request.notes["said"] = True
        tx.append_message("pi.user", f'{{"role":"user","content":{content or encode(input.content)}}}')


def take_steers(tx: Tx, queue: Queue, turn: Request) -> dict[int, DoorInput]:
    """Join the queued steers to a turn. Returns their inputs, by the id of each one's `door.input`."""
    inputs = {}
    for steer in queue.take_steers():
        inputs[steer.input] = read_input(tx, steer.input)
        steer.parent = turn.seq
        turn.notes.setdefault("steers", []).append(steer.seq)
        tx.move_turn(steer, "running")
        say_once(tx, steer, inputs[steer.input])
        tx.save(turn)
    return inputs


def joined_steers(tx: Tx, turn: Request) -> list[Request]:
    """The steers that end with a turn. One that was resumed by itself has left it."""
    return [steer for steer in map(tx.request_at, turn.notes.get("steers", ())) if steer.parent == turn.seq]
