"""An instance has no address and no token, so its messages go out by way of the front."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final

from pidd_serve.door.outbox import sender, signing, webhooks
from pidd_serve.http import letters
from pidd_serve.process.hosted.line import Line
from pidd_serve.protocol.parcels import Parcel, Receipt
from pidd_serve.turns.verbs import other_runs

# In the template, so that no fork has to import them.
_PRELOADED: Final = (letters, other_runs, sender, signing, webhooks)


class LineCarrier:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._waiting: dict[str, Callable[[Receipt], None]] = {}

    def carry(self, parcel: Parcel, on_receipt: Callable[[Receipt], None]) -> None:
        self._waiting[parcel.key] = on_receipt
        self._line.send("carry", *parcel)

    def expedite(self, parcel: Parcel) -> None:
        self._line.send("expedite", parcel.key)

    def on_receipt(self, key: str, *receipt: Any) -> None:
        if on_receipt := self._waiting.pop(key, None):
            on_receipt(Receipt(*receipt))
