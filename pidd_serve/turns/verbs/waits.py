"""Sleeps and asks: the verbs during which a run needs no process."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from pidd_serve.errors import BadValueError
from pidd_serve.options import is_seconds
from pidd_serve.protocol.codec import canonical, decode, encode_value
from pidd_serve.protocol.records import Question
from pidd_serve.store.rows import Step
from pidd_serve.store.tx import Tx
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.replay.verb import Stage, Verb
from pidd_serve.util.clock import after_ms


class Sleep(Verb):
    kind = "sleep"

    _timer: int | None = None

    def __init__(self, pass_: Pass, name: str, seconds: float) -> None:
        if not is_seconds(seconds):
            if not isinstance(seconds, int | float) or not seconds < 0:
                raise BadValueError(f"The sleep {name!r} needs a finite number of seconds, not {seconds!r}.")
            seconds = 0
        self.name, self._pass, self._seconds = name, pass_, seconds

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


class Ask(Verb):
    kind = "ask"

    def __init__(self, pass_: Pass, name: str, question: Any, choices: Sequence[Any] | None, of: str | None) -> None:
        if of not in (None, "user"):
            raise BadValueError(f"The ask {name!r} has of={of!r}. Write of='user', or leave it out for an approval.")
        given = {"question": question} if choices is None else {"question": question, "choices": choices}
        asked: Question = decode(
            encode_value({**given, "of": of} if of else given, f"The question of the ask {name!r}")
        )
        if choices is not None and not (isinstance(asked["choices"], list) and asked["choices"]):
            raise BadValueError(f"The choices of the ask {name!r} must be a list of answers, not {choices!r}.")
        self.name, self._pass, self._asked = name, pass_, asked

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
        if self.step is None or self.step.is_placeholder:
            return Stage.NEW
        return Stage.READY if self.step.has_result else Stage.WAITING

    @property
    def irreversible(self) -> bool:
        return True

    def start(self) -> None:
        pass_ = self._pass

        def write(tx: Tx) -> None:
            if not self.dropped:
                id = tx.open_ask(pass_.turn, self.name, self._asked)
                pass_.save(tx, self, self.row("started", {"id": id, **self._asked}))

        pass_.scheduler.move(self, Stage.WAITING)
        pass_.commit(write)

    def result(self, value: str) -> Any:
        return decode(value)["answer"]
