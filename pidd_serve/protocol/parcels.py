"""What passes between a run's outbox and whoever delivers for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, Literal, NamedTuple, Protocol

WEBHOOKS: Final = "webhooks"
# The start of a channel's name, which ends in that of a run. Reports have their own, since a caller whose queue is
# full may be waiting for one.
INPUTS: Final = "inputs/"
REPORTS: Final = "reports/"


class Parcel(NamedTuple):
    """One try at delivering one message."""

    channel: str
    id: str
    body: str
    failures: int

    @property
    def key(self) -> str:
        return f"{self.channel} {self.id} {self.failures}"

    @property
    def run(self) -> str:
        """The run that a letter is for."""
        return self.channel.partition("/")[2]


class Receipt(NamedTuple):
    outcome: Literal["delivered", "failed", "refused"]  # After a refusal, no other try could do better.
    cause: str = ""
    retry_after_s: float = 0


class Carrier(Protocol):
    """A host that delivers for its instances, so that a run can park meanwhile."""

    def carry(self, parcel: Parcel, on_receipt: Callable[[Receipt], None]) -> None:
        """If an earlier instance has handed over the same try, this gets that one's receipt."""

    def expedite(self, parcel: Parcel) -> None:
        """The run is parking, for long or with other messages behind this one. Wake it for the receipt."""
