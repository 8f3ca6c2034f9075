"""The verbs that write to the conversation, or read it."""

from __future__ import annotations

from typing import Any

from pidd_serve.door.inputs import DoorInput
from pidd_serve.protocol.codec import decode, encode
from pidd_serve.protocol.wire import Json, encode_message
from pidd_serve.run.run import check_count
from pidd_serve.store.rows import KEPT_HISTORY, Step, parse_history
from pidd_serve.store.tx import Tx
from pidd_serve.turns import answers
from pidd_serve.turns.queue import Queue
from pidd_serve.turns.replay.passes import Pass
from pidd_serve.turns.replay.verb import Stage, Verb
from pidd_serve.turns.steers import read_input, take_steers


def next_name(pass_: Pass, verb: str) -> str:
    """For a verb that takes no name. Its calls are matched by their order within the step that makes them."""
    scope = pass_.scope()
    count = scope.counts[verb] = scope.counts.get(verb, 0) + 1
    return "\0".join(("", verb, *filter(None, [scope.name]), str(count)))


class AppendMessage(Verb):
    kind = "message"

    def __init__(self, pass_: Pass, name: str, message: Json) -> None:
        self.name, self._pass, self._encoded = name, pass_, encode_message(message)

    def start(self) -> None:
        pass_, heard = self._pass, self._pass.scheduler.handed

        def write(tx: Tx) -> Step:
            pass_.context.partial.append_message(tx, *self._encoded)
            if self._encoded[0] == "pi.assistant":
                answers.appended(tx, pass_.turn, heard)
            return self.row("done", tx.last_id)

        pass_.finish(self, write)

    def result(self, value: str) -> int:
        return int(value)


class History(Verb):
    kind, ordered = "history", False

    def __init__(self, pass_: Pass, limit: int | None) -> None:
        check_count("limit", limit)
        self.name, self._pass, self._limit = next_name(pass_, "history"), pass_, limit

    def enter(self) -> Stage:
        step = self.step or _note(self._pass, self.row("done", [self._pass.context.store.last_id, self._limit]))
        last, _ = parse_history(step.value or "")
        self.read = lambda reads: self._pass.context.transcript.messages(reads, last, self._limit)
        return Stage.READY

    def result(self, value: list[Json]) -> list[Json]:
        return value


def keep_history(pass_: Pass, count: int) -> None:
    if pass_.is_running():
        last = pass_.context.store.last_id
        pass_.recorder.note(Step(f"{KEPT_HISTORY}{last}", "history", "done", value=encode([last, count])))


class Steers(Verb):
    kind, ordered = "steers", False

    def __init__(self, pass_: Pass, queue: Queue) -> None:
        self.name, self._pass, self._queue = next_name(pass_, "steers"), pass_, queue

    def enter(self) -> Stage:
        pass_, self.loaded = self._pass, []
        if self.step is not None:
            if ids := decode(self.step.value or ""):
                self.read = lambda reads: [read_input(reads, id) for id in ids]
        elif self._queue.has_steers():
            pass_.scheduler.pause_until(pass_.context.store.commit(self._take))
        else:
            _note(pass_, self.row("done", []))
        return Stage.READY

    def _take(self, tx: Tx) -> None:
        if self._pass.is_running():
            inputs = take_steers(tx, self._queue, self._pass.turn)
            self._pass.save(tx, self, self.row("done", list(inputs)))
            self.loaded = list(inputs.values())

    def result(self, value: list[DoorInput]) -> list[DoorInput]:
        return value


class HoldIfCut(Verb):
    """It stores no row, since it must take effect again in every pass."""

    kind, ordered = "hold_if_cut", False

    def __init__(self, pass_: Pass) -> None:
        self.name, self._pass = next_name(pass_, "hold"), pass_

    @property
    def halts_in_drain(self) -> bool:
        return True

    def start(self) -> None:
        pass_ = self._pass

        def write(tx: Tx) -> None:
            if pass_.is_running():
                pass_.replayable = pass_.turn.notes["replay"] = False
                tx.save(pass_.turn)

        pass_.commit(write, lambda _: pass_.make_ready(self, None))

    def result(self, value: Any) -> None:
        return None


def _note(pass_: Pass, read: Step) -> Step:
    """What a read found must be on disk no later than anything that could change it."""
    pass_.past.note(read)
    pass_.recorder.note(read)
    pass_.recorder.save_soon()
    return read
