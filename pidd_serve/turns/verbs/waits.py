"""Sleeps and asks: the verbs during which a run needs no process."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from pidd_serve.errors import BadValueError
from pidd_serve.options import is_seconds
from pidd_serve.protocol.codec import canonical, decode, encode_value
from pidd_serve.protocol.records import Question
from pidd_serve.protocol.wire import Json
from pidd_serve.store.rows import Step
from pidd_serve.store.tx import Tx
from pidd_serve.turns.endings import Origin, set_origin
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.replay.verb import Stage, Verb
from pidd_serve.util.clock import after_ms


def _span(seconds: float, what: str) -> float:
    """What is left until a moment that has passed counts as no time."""
    if is_seconds(seconds):
        return seconds
    if not isinstance(seconds, int | float) or not seconds < 0:
        raise BadValueError(f"{what} needs a finite number of seconds, not {seconds!r}.")
    return 0


class Sleep(Verb):
    kind, timed = "sleep", True

    _timer: int | None = None

    def __init__(self, pass_: Pass, name: str, seconds: float) -> None:
        self.name, self._pass, self._seconds = name, pass_, _span(seconds, f"The sleep {name!r}")

    def start(self) -> None:
        pass_, now = self._pass, self._pass.context.clock.now_ms()
        stored = None if self.step is None or self.step.is_placeholder else self.step
        deadline = self.deadline = decode(stored.value or "") if stored else after_ms(now + 1, self._seconds)
        if not (stored or self._seconds):
            return self._wake()
        # Through the timers even if it is overdue, so that sleeps end in the order of their deadlines.
        self._timer = pass_.context.timers.add(deadline, self._wake)
        if deadline > now:
            pass_.scheduler.move(self, Stage.WAITING)
        if not stored:
            pass_.commit(lambda tx: self.dropped or pass_.save(tx, self, self.row("started", deadline)))

    def _wake(self) -> None:
        if self._pass.is_running():
            self._pass.finish(self, lambda tx: self.row("done", self.deadline))

    def abandon(self) -> None:
        self._pass.context.timers.cancel(self._timer)

    def result(self, value: str) -> None:
        return None


class Expiring(Verb):
    """A wait for word from outside, which may have a time-out. That is stored as its result, as the word would be."""

    timed = True

    _timer: int | None = None

    def __init__(self, pass_: Pass, name: str, timeout: float | None) -> None:
        self.name, self._pass = name, pass_
        self._timeout = None if timeout is None else _span(timeout, f"The timeout of the {self.kind} {name!r}")

    @property
    def _stored(self) -> Json | None:
        """What its row holds, if an earlier pass has begun this wait."""
        return None if self.step is None or self.step.is_placeholder else decode(self.step.value or "")

    @property
    def irreversible(self) -> bool:
        return self.step is None or self.step.is_placeholder

    def _new_deadline(self) -> int | None:
        return None if self._timeout is None else after_ms(self._pass.context.clock.now_ms() + 1, self._timeout)

    def _wait(self) -> None:
        context = self._pass.context
        self._pass.scheduler.move(self, Stage.WAITING)
        if self.deadline is not None:
            self._timer = context.timers.add(self.deadline, lambda: context.store.post(self._expire))

    def _expire(self, tx: Tx) -> None:
        if self.stage is Stage.WAITING and self._pass.is_running() and (step := self._time_out(tx)):
            self._pass.take_answer(tx, step)

    def _time_out(self, tx: Tx) -> Step | None:
        """Store that the time has run out, unless the word has come."""
        raise NotImplementedError

    def abandon(self) -> None:
        self._pass.context.timers.cancel(self._timer)

    def _raise_if_timed_out(self, message: str) -> None:
        self._pass.context.timers.cancel(self._timer)
        if self.step and self.step.state == "failed":
            error = TimeoutError(message)
            set_origin(error, Origin([self.name], None, is_new=self.found_at is None))
            raise error


class Ask(Expiring):
    kind = "ask"

    _id = ""

    def __init__(
        self,
        pass_: Pass,
        name: str,
        question: Any,
        choices: Sequence[Any] | None,
        of: str | None,
        timeout: float | None,
    ) -> None:
        super().__init__(pass_, name, timeout)
        if of not in (None, "user"):
            raise BadValueError(f"The ask {name!r} has of={of!r}. Write of='user', or leave it out for an approval.")
        given = {"question": question} if choices is None else {"question": question, "choices": choices}
        asked: Question = decode(
            encode_value({**given, "of": of} if of else given, f"The question of the ask {name!r}")
        )
        if choices is not None and not (isinstance(asked["choices"], list) and asked["choices"]):
            raise BadValueError(f"The choices of the ask {name!r} must be a list of answers, not {choices!r}.")
        self._asked = asked

    def difference(self, stored: Step) -> tuple[str, str, str] | None:
        before, asked = decode(stored.value or ""), self._asked
        if canonical(before["question"]) != canonical(asked["question"]):
            reason, what = "code_changed", f"The ask {self.name!r} is stored with another question."
        elif (
            "answer" in before
            and "choices" in asked
            and canonical(before["answer"]) not in map(canonical, asked["choices"])
        ):
            reason, what = "replay_diverged", f"The stored answer to the ask {self.name!r} is none of its choices now."
        elif "of" in before and "of" not in asked:
            reason, what = "replay_diverged", f"The ask {self.name!r} was put to the user, and now needs an approver."
        else:
            return None
        return reason, what, blake2b(canonical(asked).encode(), digest_size=16).hexdigest()

    def enter(self) -> Stage:
        if self.step and self.step.has_result:
            return Stage.READY
        return Stage.WAITING if (stored := self._stored) and "expiresAt" not in stored else Stage.NEW

    def start(self) -> None:
        pass_ = self._pass
        if stored := self._stored:
            self._id, self.deadline = stored["id"], stored["expiresAt"]
            self._wait()
            return pass_.scheduler.stir()
        self.deadline = self._new_deadline()
        asked: Question = self._asked if self.deadline is None else {**self._asked, "expiresAt": self.deadline}

        def write(tx: Tx) -> None:
            if not self.dropped:
                self._id = tx.open_ask(pass_.turn, self.name, asked)
                pass_.save(tx, self, self.row("started", {"id": self._id, **asked}))

        self._wait()
        pass_.commit(write)

    def _time_out(self, tx: Tx) -> Step | None:
        ask = tx.ask(self._id)
        if ask is None or ask.state != "open":
            return None
        tx.time_out_ask(ask)
        return self._pass.save(tx, self, self.row("failed", ask.shown))

    def result(self, value: str) -> Any:
        self._raise_if_timed_out(f"The ask {self.name!r} was not answered in time.")
        return decode(value)["answer"]
