"""`t.receive`: the verb that takes a signal, or waits for one."""

from __future__ import annotations

from hashlib import blake2b
from typing import Any

from pidd_serve.errors import BadValueError
from pidd_serve.protocol import wire
from pidd_serve.protocol.codec import decode, quote
from pidd_serve.store import signals
from pidd_serve.store.rows import Step, StepState
from pidd_serve.store.tx import Tx
from pidd_serve.turns.endings import Returned
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.verbs.waits import Expiring


def offer(tx: Tx, pass_: Pass, signal: str) -> None:
    """A signal of this name has become free. The verb that has waited longest for one takes it."""
    for verb in [*pass_.scheduler.pending.receiving.get(signal, ())]:
        if isinstance(verb, Receive) and (step := verb.take(tx)):
            return pass_.take_answer(tx, step)


class Receive(Expiring):
    """Its row holds the deadline while it waits, and then a copy of the signal's data."""

    kind = "receive"

    signal: str
    _taken: str | None = None  # The id of the signal that it has taken in this pass.

    def __init__(self, pass_: Pass, name: str, signal: str, timeout: float | None) -> None:
        if not wire.SIGNAL_NAME.accepts(signal):
            raise BadValueError(f"The signal of the receive {name!r} must be {wire.SIGNAL_NAME.expected}.")
        super().__init__(pass_, name, timeout)
        self.signal, self._digest = signal, blake2b(quote(signal).encode(), digest_size=16).digest()

    def difference(self, stored: Step) -> tuple[str, str, str] | None:
        if stored.state != "done" or stored.digest == self._digest:
            return None
        what = f"The receive {self.name!r} has taken a signal of another name than {self.signal!r}."
        return "replay_diverged", what, self._digest.hex()

    def start(self) -> None:
        pass_, stored = self._pass, self._stored
        self.deadline = stored["deadline"] if stored else self._new_deadline()

        def look(tx: Tx) -> Step | None:
            if self.dropped or not pass_.is_running():
                return None
            if taken := self.take(tx):
                return taken
            if not stored:
                self._save(tx, "started", deadline=self.deadline)
            self._wait()
            return None

        pass_.commit(look, lambda step: pass_.make_ready(self, step) if step else pass_.scheduler.stir())

    def take(self, tx: Tx) -> Step | None:
        """A signal that came after the deadline is not this verb's, even if no instance was there to say so."""
        found = signals.oldest(tx, self.signal)
        if found is None or (self.deadline is not None and found.at >= self.deadline):
            return None
        signals.take(tx, self._pass.turn, self.name, self.signal, found.id)
        self._taken = found.id
        return self._save(tx, "done", id=found.id, data=found.data)

    def _time_out(self, tx: Tx) -> Step:
        signals.journal(tx, self._pass.turn, self.name, self.signal, "timedOut")
        return self._save(tx, "failed")

    def _save(self, tx: Tx, state: StepState, **value: object) -> Step:
        return self._pass.save(tx, self, self.row(state, value)._replace(digest=self._digest))

    def abandon(self) -> None:
        """A signal that was taken for code which will never see it, such as the loser of a race, is free again."""
        super().abandon()
        pass_ = self._pass
        row = pass_.past.rows.get(self.name)
        if row is None or row.state != "done" or not self._is_given_up():
            return
        pass_.past.note(row._replace(state="started", value="null"))

        def give_back(tx: Tx) -> None:
            if id := self._taken or signals.taken_by(tx, pass_.turn, self.name):
                signals.give_back(tx, pass_.turn, self.name, self.signal, id)
                if pass_.is_running():
                    offer(tx, pass_, self.signal)

        pass_.context.store.post(give_back)

    def _is_given_up(self) -> bool:
        """False if a later pass will deliver its signal, or an earlier one may have."""
        pass_ = self._pass
        if pass_.is_running():
            return bool(self._taken or self.cancelled)
        return isinstance(pass_.ending, Returned) or (pass_.turn.state == "aborted" and self._taken is not None)

    def result(self, value: str) -> Any:
        self._raise_if_timed_out(f"No signal {self.signal!r} came for the receive {self.name!r} in time.")
        return decode(value)["data"]
