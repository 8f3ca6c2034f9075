"""Which changes make a webhook, and what it says."""

from __future__ import annotations

import os
from typing import Final

from pidd_serve.door.views import answer_of
from pidd_serve.limits import MAX_WEBHOOK_BYTES
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.parcels import WEBHOOKS
from pidd_serve.protocol.records import ShownAsk
from pidd_serve.protocol.states import END_STATES
from pidd_serve.protocol.wire import Json
from pidd_serve.store import outbox
from pidd_serve.store.rows import Request
from pidd_serve.store.tx import Tx
from pidd_serve.util.clock import format_ms

# What stays of a body that is too large. It is enough to fetch the rest.
_NAMING: Final = ("run", "requestId", "id", "of", "state", "reason")


def tell_of_ask(tx: Tx, run: str, ask: ShownAsk) -> None:
    _put(tx, "ask.opened", {"run": run, **ask})


def tell_of_turn(tx: Tx, run: str, turn: Request) -> None:
    shown: Json = {**turn.shown_turn()}
    if shown["state"] in END_STATES:
        data: Json = {"run": run, "requestId": turn.request_id}
        data |= {name: shown[name] for name in ("state", "reason", "message") if name in shown}
        answer = answer_of(tx, turn)
        _put(tx, f"turn.{shown['state']}", {**data, "answer": answer} if answer else data)


def _put(tx: Tx, type_: str, data: Json) -> None:
    head = {"type": type_, "timestamp": f"{format_ms(tx.at)[:-1]}.{tx.at % 1000:03}Z"}
    body = encode({**head, "data": data})
    if len(body) > MAX_WEBHOOK_BYTES:
        body = encode({**head, "data": {**{name: data[name] for name in _NAMING if name in data}, "truncated": True}})
    outbox.put(tx, WEBHOOKS, f"msg_{os.urandom(16).hex()}", body)
