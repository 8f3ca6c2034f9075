"""Takes a text out of every row of a store, in one job. The pages that held it are the caller's to get rid of."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import groupby
from typing import Any, Final, NamedTuple

from pidd_serve.errors import ConflictError, UsageError
from pidd_serve.protocol.codec import canonical, decode, encode
from pidd_serve.protocol.redaction import Redactor
from pidd_serve.protocol.secret_text import SecretText
from pidd_serve.store.reads import HAS_REDACTED_IDS
from pidd_serve.store.retention import UnderWay, can_go_on, history_reads
from pidd_serve.store.schema import DOOR, MESSAGE, SCHEDULE_TIMER
from pidd_serve.store.tx import Tx

# The notes whose keys and shapes are the harnesses'.
_OUR_NOTES: Final = ('"model.view"', '"model.tokens"', '"models"', '"acp.session"')
_MAX_TURNS_NAMED: Final = 5
# Ids that must stay taken when they become aliases.
_TAKEN_IDS: Final = (("requests", "request_id"), ("pruned_requests", "request_id"), ("signals", "id"))
# These are stored as they are, and not as JSON.
_BARE_IDS: Final = (*_TAKEN_IDS, ("calls", "id"), ("outbox", "id"))
# Such a text may turn up by chance in a time or a count of ours, and a short one also in an id that we have made.
_is_like_a_number: Final = re.compile("[0-9a-f]*[0-9][0-9a-f]*").fullmatch
_MOST_DIGITS_BY_CHANCE: Final = 6
_JSON_NUMBER: Final = re.compile(r'(?:^|":|[,\[])-?[0-9.]+(?=$|[,\]}])')
_IMAGE_DATA: Final = re.compile('"data":"[A-Za-z0-9+/=]{64,}"')


class _Change(NamedTuple):
    table: str
    column: str
    where: dict[str, Any]
    text: str


class Redaction:
    def __init__(self, tx: Tx, secret: SecretText) -> None:
        self._tx, self._secret, self._redactor = tx, secret, Redactor(secret)
        self._holders: set[int] = set()  # The requests that hold the text and can go on.
        self._changes: list[_Change] = []

    def run(self, *, seen_in_files: bool) -> int:
        """Returns how many values held the text. It refuses before it writes."""
        tx = self._tx
        tables = tx.select("SELECT name, sql FROM sqlite_master").fetchall()
        self._refuse_if_left(
            "its tables' definitions", " ".join(["SQLite format 3", *(sql or "" for _, sql in tables)])
        )
        self._refuse_for_names()
        self._look_at_entries()
        for name, sql in tables:
            if (sql or "").startswith("CREATE TABLE") and name not in ("entries", "half") and name[0] != "_":
                self._look_at_table(name)
        pieces = self._cleaned_partial()
        self._refuse_for_holders()
        for table, column, where, text in self._changes:
            row = " AND ".join(f'"{name}" = ?' for name in where)
            tx.change(f'UPDATE OR REPLACE "{table}" SET "{column}" = ? WHERE {row}', text, *where.values())
        if any((change.table, change.column) in _TAKEN_IDS for change in self._changes):
            tx.change("REPLACE INTO notes VALUES (?, 'true')", HAS_REDACTED_IDS)
        if pieces:
            tx.clear_partial()
            tx.add_partial_pieces(pieces)
        count = len(self._changes) + bool(pieces)
        if count or seen_in_files:
            tx.append_about_run("door.redacted", {"values": count})
        return count

    def _look_at_entries(self) -> None:
        tx, secret, under_way = self._tx, self._secret, UnderWay()
        unfinished = {
            request.seq: request for request in (*tx.open_requests(), *tx.resumable_turns()) if can_go_on(tx, request)
        }
        # A steer's input is read again by the turn that took it.
        owners = {steer: turn.seq for turn in unfinished.values() for steer in turn.notes.get("steers", ())}
        owners |= {seq: seq for seq in unfinished}
        reads = [(read.request, read.first(tx), read.last) for read in history_reads(tx) if read.replayed]
        for id, family, kind, seq, text in tx.select("SELECT id, family, kind, request, json FROM entries ORDER BY id"):
            if seq in unfinished:
                if id == seq:
                    under_way.meet(tx, unfinished[seq])
                under_way.take(seq, kind, text)
            if not (secret.is_in(text) or text.count('"type":"t') > 1):
                continue
            if self._consider("entries", "json", {"id": id}, text, _in_json(self._redactor.entry)):
                self._holders.update([owners[seq]] if seq in owners else [])
                if family == MESSAGE:
                    self._holders.update(under_way.turns, (turn for turn, first, last in reads if first <= id <= last))
                elif family != DOOR:
                    self._holders.update(under_way.turns)

    def _look_at_table(self, table: str) -> None:
        tx = self._tx
        columns = tx.select("SELECT name, type, pk FROM pragma_table_info(?)", table).fetchall()
        keys = [name for name, _, place in columns if place] or ["rowid"]
        # A key is changed last, since the row's other changes find it by its old one.
        for column in sorted((name for name, type_, _ in columns if type_ == "TEXT"), key=keys.__contains__):
            listed = ", ".join(f'"{name}"' if name != "rowid" else name for name in (column, *keys))
            for text, *key in tx.select(f'SELECT {listed} FROM "{table}" WHERE typeof("{column}") = \'text\''):
                if self._secret.is_in(text):
                    where = dict(zip(keys, key, strict=True))
                    changed = self._consider(table, column, where, text, self._rule(table, column, key[0]))
                    if changed and table == "steps":
                        self._holders.update(tx.select("SELECT request FROM steps WHERE position = ?", *key).fetchone())

    def _rule(self, table: str, column: str, key: Any) -> Callable[[str], str]:
        redactor = self._redactor
        if table == "notes" and (key in _OUR_NOTES or key[0] != '"'):
            return _in_json(redactor.record) if column == "value" else str
        if (table, column) == ("notes", "value") and key.startswith('"model.'):
            return _in_json(redactor.record)
        if (table, column) in _BARE_IDS:
            return redactor.id
        if (table, column, key) == ("parks", "id", '"door.ask"'):
            return _in_json(redactor.id)
        match table, column:
            case ("run", "detail") | ("steps", "value") | ("notes", "value"):
                return _in_json(redactor.value)
            case ("asks", "answer") | ("parks", "id"):
                return lambda text: canonical(redactor.value(decode(text)))
            case ("run" | "parks" | "timers", "name" | "address" | "holder" | "identity" | "kind" | "key"):
                return str
            case (_, "id" | "name" | "key" | "path" | "inside"):
                return lambda text: text if text == "null" else _in_json(redactor.id)(text)
        return lambda text: _in_json(redactor.record)(text) if text[0] in '"[{' else text

    def _consider(self, table: str, column: str, where: dict[str, Any], text: str, rule: Callable[[str], str]) -> bool:
        """Returns whether the value is to change."""
        cleaned = rule(text)
        self._refuse_if_left(f"{table}.{column}", _IMAGE_DATA.sub("", cleaned))
        if cleaned != text:
            self._changes.append(_Change(table, column, where, cleaned))
        return cleaned != text

    def _cleaned_partial(self) -> list[Any]:
        """The answer that was being streamed, a piece for each block. Empty unless it holds the text."""
        blocks = groupby(sorted(self._tx.partial_pieces(), key=lambda piece: piece[0]), lambda piece: piece[:2])
        joined = [(*block, "".join(piece[2] for piece in pieces)) for block, pieces in blocks]
        texts = self._secret.out_of_pieces([text for _, _, text in joined])
        if texts == [text for _, _, text in joined]:
            return []
        if turn := self._tx.leading_turn():
            self._holders.add(turn.seq)
        return [(index, type_, text) for (index, type_, _), text in zip(joined, texts, strict=True)]

    def _refuse_if_left(self, place: str, cleaned: str) -> None:
        if _is_left(self._secret, cleaned):
            raise UsageError(
                f"That text is also part of the store's own structure ({place}), so it cannot be removed from every "
                "byte. Nothing was changed. Give a longer text, with what stands around it."
            )

    def _refuse_for_names(self) -> None:
        """Under an alias, a run could not be reached, and a schedule could not be replaced or deleted."""
        if self._secret.is_in(self._tx.run().name or ""):
            raise UsageError(
                "The run's own id holds that text, so nothing was changed. Give a longer text, or delete the run."
            )
        for key in self._tx.timers():
            if key.startswith(SCHEDULE_TIMER) and self._secret.is_in(id := key.removeprefix(SCHEDULE_TIMER)):
                raise ConflictError(
                    f"The id of the schedule {self._secret.out_of(id)} holds that text, so nothing was changed. "
                    "Delete that schedule, then redact again."
                )

    def _refuse_for_holders(self) -> None:
        if turns := [self._tx.request_at(seq) for seq in sorted(self._holders)[:_MAX_TURNS_NAMED]]:
            named = ", ".join(f"{self._secret.out_of(turn.request_id)} ({turn.state or turn.status})" for turn in turns)
            more = f" and {len(self._holders) - len(turns)} more" if len(self._holders) > len(turns) else ""
            raise ConflictError(
                f"A turn that can go on holds that text, so nothing was changed: {named}{more}. "
                "Let it finish, or end it with `pidd-serve abort TARGET ID`, then redact again."
            )


def _in_json(clean: Callable[[Any], Any]) -> Callable[[str], str]:
    """A text that holds nothing to clean stays as it is, byte for byte."""

    def rule(text: str) -> str:
        value = decode(text)
        return text if (cleaned := clean(value)) == value else encode(cleaned)

    return rule


def _is_left(secret: SecretText, cleaned: str) -> bool:
    text = secret.text
    if not text.isascii():
        return secret.is_in(cleaned)
    if text not in cleaned:
        return False
    if _is_like_a_number(text):
        return len(text) > _MOST_DIGITS_BY_CHANCE and text in _JSON_NUMBER.sub(" ", cleaned)
    return text in _without_escapes(cleaned)


def _without_escapes(text: str) -> str:
    """The `n` of an escaped line break may be the first letter of the text, by chance."""
    return re.sub(r"\\(?:u[0-9a-f]{4}|[a-z])", " ", text)
