"""Messages to other parties. Each is stored by the commit that causes it, and deleted once it is delivered.

A channel's messages go out in order. While it has any it has a timer, so whatever hosts the run wakes it for them.
"""

from __future__ import annotations

from typing import NamedTuple

from pidd_serve.protocol.codec import decode
from pidd_serve.protocol.parcels import INPUTS
from pidd_serve.store.reads import Reads
from pidd_serve.store.schema import OUTBOX_TIMERS
from pidd_serve.store.tx import Tx


class Message(NamedTuple):
    seq: int
    channel: str
    id: str
    at: int
    body: str  # JSON


class Progress(NamedTuple):
    """How a channel is getting on. It is the data of its timer."""

    failures: int = 0  # In a row.
    # When the run first parked while its host was at this try. The deadline is then no back-off.
    left_at: int | None = None


def put(tx: Tx, channel: str, id: str, body: str) -> None:
    if not has_messages(tx, channel):
        schedule(tx, channel, tx.at, Progress())
    tx.change("INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?)", channel, id, tx.at, body)


def remove(tx: Tx, message: Message, progress: Progress) -> None:
    """The channel's next message is due at once."""
    tx.change("DELETE FROM outbox WHERE seq = ?", message.seq)
    schedule(tx, message.channel, tx.at if has_messages(tx, message.channel) else None, progress)


def schedule(tx: Tx, channel: str, due: int | None, progress: Progress) -> None:
    tx.set_timer(OUTBOX_TIMERS + channel, due, progress)


def note_abandoned(tx: Tx, message: Message, cause: str) -> None:
    about = {"channel": message.channel, "id": message.id, "type": decode(message.body)["type"]}
    tx.append_about_run("door.outbox", {"phase": "abandoned", **about, "message": cause})


def abandon_all(tx: Tx, cause: str) -> None:
    """The journal names the inputs among them, since it shows those as sent."""
    for message in messages(tx, INPUTS):
        note_abandoned(tx, message, cause)
    clear(tx)


def clear(tx: Tx) -> None:
    """For a copy of a run, which must not send what the original does."""
    for channel in deadlines(tx):
        schedule(tx, channel, None, Progress())
    tx.change("DELETE FROM outbox")


def deadlines(reads: Reads) -> dict[str, int]:
    """Of each channel that has messages."""
    return {key[len(OUTBOX_TIMERS) :]: due for key, due in reads.timers().items() if key.startswith(OUTBOX_TIMERS)}


def progress_of(reads: Reads, channel: str) -> Progress:
    return Progress(*reads.timer_data(OUTBOX_TIMERS + channel))


def first(reads: Reads, channel: str) -> Message | None:
    row = reads.select("SELECT * FROM outbox WHERE channel = ? ORDER BY seq LIMIT 1", channel).fetchone()
    return row and Message(*row)


def has_messages(reads: Reads, channel: str, after: int = 0) -> bool:
    return bool(reads.select("SELECT 1 FROM outbox WHERE channel = ? AND seq > ? LIMIT 1", channel, after).fetchone())


def ids(reads: Reads, channel: str) -> set[str]:
    return {id for (id,) in reads.select("SELECT id FROM outbox WHERE channel = ?", channel)}


def messages(reads: Reads, start: str) -> list[Message]:
    """Of the channels whose names begin so."""
    rows = reads.select("SELECT * FROM outbox WHERE instr(channel, ?) = 1 ORDER BY seq", start)
    return [Message(*row) for row in rows]
