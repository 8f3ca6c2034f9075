"""`t.call` and `t.send`. Each stores its letter in the commit that stores its row, so it is never made twice."""

from __future__ import annotations

import os
from hashlib import blake2b
from typing import Any

from pidd_serve.door.outbox import letters
from pidd_serve.errors import BadRequestError, BadValueError
from pidd_serve.protocol import wire
from pidd_serve.protocol.codec import canonical, decode, encode, encode_value
from pidd_serve.protocol.parcels import INPUTS
from pidd_serve.protocol.values import jsonable
from pidd_serve.run.root import checked_name
from pidd_serve.store import calls, outbox
from pidd_serve.store.rows import Step, StepState
from pidd_serve.store.tx import Tx
from pidd_serve.turns.endings import Ended
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.replay.verb import Stage, Verb
from pidd_serve.turns.verbs import failures


class _Input(Verb):
    def __init__(self, pass_: Pass, name: str, run: str, content: wire.Content, data: Any) -> None:
        self.name, self._pass, self._what = name, pass_, f"The {self.kind} {name!r}"
        try:
            self._run = checked_name(run)
        except BadRequestError as error:
            raise BadValueError(f"{self._what} needs the name of a run. {error.message}") from None
        if not wire.CONTENT.accepts(content):
            raise BadValueError(f"{self._what} needs content that is {wire.CONTENT.expected}. Pass JSON as data=.")
        if any(block["type"] == "file" for block in wire.blocks_of(content)):
            raise BadValueError(f"{self._what} cannot attach a file, since {run!r} has a work/ of its own.")
        what = f"The input of the {self.kind} {name!r}"
        self._input = decode(encode_value({"content": content, "data": jsonable(data, what)}, what))
        self._digest = blake2b(canonical([run, self._input]).encode(), digest_size=16).digest()

    def difference(self, stored: Step) -> tuple[str, str, str] | None:
        if stored.digest == self._digest:
            return None
        what = f"{self._what} was made to another run, or with another input, than this replay brings."
        return "replay_diverged", what, self._digest.hex()

    def prepare(self) -> None:
        if self.step is None or self.step.is_placeholder:
            context, self._id = self._pass.context, f"{self.kind}-{os.urandom(16).hex()}"
            self._letter = encode(letters.letter(self.kind, context.run.id, self._id, **self._input))
            if why := letters.misfit(self._letter, context.options.max_body):
                raise BadValueError(f"{self._what} has an input that {why}")

    @property
    def irreversible(self) -> bool:
        return True

    def start(self) -> None:
        if self._pass.context.carrier:
            return self._store()
        # No failure is stored, so the turn can be resumed once the run has a host.
        message = (
            f"{self._what} cannot reach the run {self._run!r}: t.{self.kind} works only under a host. "
            "Serve the app with `pidd-serve host ROOT` or `local_host`."
        )
        self._pass.close(Ended("failed", "no_host", message, "error"))

    def _store(self) -> None:
        raise NotImplementedError

    def _post(self, tx: Tx) -> calls.Call:
        outbox.put(tx, INPUTS + self._run, self._id, self._letter)
        return calls.Call(self._id, self._pass.turn.seq, self.name, self._run, tx.at)

    def row(self, state: StepState, value: object = None) -> Step:
        return super().row(state, value)._replace(digest=self._digest)


class Send(_Input):
    kind = "send"

    def _store(self) -> None:
        def write(tx: Tx) -> Step:
            calls.note_sent(tx, self._pass.turn, self._post(tx))
            return self.row("done", self._id)

        self._pass.finish(self, write)

    def result(self, value: str) -> Any:
        return decode(value)


class Call(_Input):
    kind = "call"

    def enter(self) -> Stage:
        if self.step is None or self.step.is_placeholder:
            return Stage.NEW
        return Stage.READY if self.step.has_result else Stage.WAITING

    def _store(self) -> None:
        pass_ = self._pass

        def write(tx: Tx) -> None:
            if not self.dropped:
                calls.begin(tx, pass_.turn, self._post(tx))
                pass_.save(tx, self, self.row("started", self._id))

        if self._run == pass_.context.run.id:
            failure = failures.Failure(type="CallCycle", message=letters.cycle_message([self._run] * 2))
            return pass_.finish(self, lambda tx: self.row("failed", failure))
        pass_.scheduler.move(self, Stage.WAITING)
        pass_.commit(write)

    def result(self, value: str) -> Any:
        if self.step and self.step.state == "failed":
            raise failures.error_for(self.name, decode(value), None)
        return decode(value)
