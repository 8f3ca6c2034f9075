"""Signals in the store. A signal's data is in its entry. Its row keeps its id taken, and says who has received it."""

from __future__ import annotations

from typing import Any, Final, NamedTuple

from pidd_serve.protocol.aliases import alias_of
from pidd_serve.protocol.codec import decode, quote
from pidd_serve.protocol.wire import Json
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx

# In place of a request, for a signal that no turn will get.
NOBODY: Final = 0

_UNRECEIVED: Final = "FROM signals INDEXED BY unreceived_signals WHERE received_by IS NULL"


class Signal(NamedTuple):
    id: str
    at: int
    data: Any


def digest_of(tx: Tx, id: str) -> bytes | None:
    """An id that held redacted text is stored as its alias."""
    digest: bytes | None = tx.value("SELECT digest FROM signals WHERE id IN (?, ?)", id, alias_of(id))
    return digest


def unreceived_count(tx: Tx) -> int:
    return int(tx.value(f"SELECT count(*) {_UNRECEIVED}"))


def oldest(tx: Tx, name: str) -> Signal | None:
    found = tx.value(f"SELECT entry {_UNRECEIVED} AND name = ? ORDER BY entry LIMIT 1", quote(name))
    if found is None:
        return None
    entry = tx.entry(found)
    return Signal(entry["data"]["id"], entry["at"], entry["data"]["data"])


def add(tx: Tx, signal: Json, digest: bytes) -> None:
    tx.append_about_run("door.signal", signal)
    tx.change("INSERT INTO signals VALUES (?, ?, ?, ?, NULL)", tx.last_id, signal["id"], quote(signal["name"]), digest)


def take(tx: Tx, turn: Request, name: str, signal: str, id: str) -> None:
    """`name` is that of the verb, and `signal` that of the signal."""
    tx.change("UPDATE signals SET received_by = ? WHERE id = ?", turn.seq, id)
    journal(tx, turn, name, signal, "taken", id=id)


def give_back(tx: Tx, turn: Request, name: str, signal: str, id: str) -> None:
    """Undo `take`. The verb's row stays as a placeholder, with its place and any cancellation."""
    tx.change("UPDATE signals SET received_by = NULL WHERE id = ?", id)
    tx.change(
        "UPDATE steps SET state = 'started', value = 'null' WHERE request = ? AND name = ?", turn.seq, quote(name)
    )
    journal(tx, turn, name, signal, "returned", id=id)


def taken_by(tx: Tx, turn: Request, name: str) -> str | None:
    """The id of the signal that a verb's row holds, if it holds one."""
    value = tx.value("SELECT value FROM steps WHERE request = ? AND name = ? AND state = 'done'", turn.seq, quote(name))
    id: str | None = value and decode(value)["id"]
    return id


def journal(tx: Tx, turn: Request, name: str, signal: str, phase: str, **fields: str) -> None:
    tx.append_about_turn(turn, "door.receive", {"name": name, "signal": signal, "phase": phase, **fields})


def drop_unreceived(tx: Tx) -> None:
    tx.change("UPDATE signals SET received_by = ? WHERE received_by IS NULL", NOBODY)
