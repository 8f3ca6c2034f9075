"""The rules that a journal keeps, as machines that are fed its entries. Pure: no SQL and no clock.

Each yields the rules that an entry breaks, and then believes the entry, so that one fault is told once.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from typing import Final, TypeAlias

from pidd_serve.protocol.codec import canonical
from pidd_serve.protocol.states import END_STATES, may_move
from pidd_serve.protocol.wire import Json

# A rule's name, and how it was broken.
Broken: TypeAlias = tuple[str, str]

_OUTCOMES: Final = ("ACCEPTED", "REJECTED_BUSY", "FAILED")
_NEXT_STATUS: Final[dict[str | None, tuple[str, ...]]] = {"ADMITTED": (*_OUTCOMES, "UNKNOWN"), "UNKNOWN": _OUTCOMES}
_UNDER_WAY: Final = ("running", "waiting")


class Life:
    """One `requestId`, from its first entry to its last."""

    def __init__(self) -> None:
        self.input: int | None = None
        self.status: str | None = None
        self.is_steer = False
        self.turn: Json = {}  # The data of its newest door.turn.
        self.effects: dict[str, str] = {}  # The newest phase of each.
        self.asks: dict[str, tuple[str, str | None]] = {}  # The state and the canonical answer of each.
        self.began_at: dict[tuple[str, str], int] = {}  # The first entry of each effect and ask, by kind and key.

    @property
    def state(self) -> str | None:
        return self.turn.get("state")

    def open_asks(self) -> list[str]:
        return [id for id, (state, _) in self.asks.items() if state == "open"]

    def take(self, id: int, kind: str, data: Json) -> Iterator[Broken]:
        if kind == "door.input":
            if self.status not in (None, "REJECTED_BUSY"):
                yield "taken-once", f"it is admitted again, though its status is {self.status}"
            self.input, self.status, self.turn = id, "ADMITTED", {}
            self.is_steer = data["whenBusy"] == "steer"
        elif self.input is None:
            yield "admitted-first", f"a {kind} comes before any door.input"
        elif kind == "door.status":
            if data["status"] not in _NEXT_STATUS.get(self.status, ()):
                yield "one-outcome", f"its status goes from {self.status} to {data['status']}"
            self.status = data["status"]
        elif kind == "door.turn":
            yield from self._move(data)
        elif kind == "door.effect":
            self.began_at.setdefault(("effect", data["name"]), id)
            yield from self._effect(data["name"], data["phase"])
        elif kind == "door.ask":
            self.began_at.setdefault(("ask", data["id"]), id)
            yield from self._ask(data)

    def _move(self, turn: Json) -> Iterator[Broken]:
        state = turn["state"]
        if state == "queued" and self.status != "ACCEPTED":
            yield "admitted-first", f"its turn is queued while its status is {self.status}"
        # A plain hook's turn has an entry only if the door ends it, so that entry is its first.
        by_hook = self.state is None and state in END_STATES
        if self.state == "queued" and ("wakeAt" in self.turn) != (state == "queued") and state in ("queued", "running"):
            yield "turn-states", "its turn is queued twice, or is started while its input is for later"
        elif state == self.state == "running":
            yield "one-continuation", "its turn is started while it runs"
        elif not may_move(self.state, state, "hook" if by_hook else "steer" if self.is_steer else "turn"):
            yield "turn-states", f"its turn goes from {self.state or 'nothing'} to {state}"
        if state in END_STATES and (asks := self.open_asks()):
            yield "ask-once", f"its turn ends with {asks[0]} open"
        if "accepted" in turn and not (state == "queued" and self._is_held_for_a_difference()):
            yield "same-replay", "a difference is accepted, though its turn was not held for one"
        deploy = turn.get("reason") == "server_shutdown_interrupted" and "lane" in turn
        if deploy and turn["lane"] != "server_restart":
            yield "separate-budgets", f"a drain puts its turn in the lane {turn['lane']}"
        elif "lane" in turn:
            yield from self._retry(turn)
        self.turn = turn

    def _is_held_for_a_difference(self) -> bool:
        return self.state == "held" and self.turn.get("reason") in ("replay_diverged", "code_changed")

    def _retry(self, turn: Json) -> Iterator[Broken]:
        if "lane" in self.turn:
            yield "one-continuation", "a second retry is scheduled before the first has begun"
        window = "serverRestartWindowStartedAt"
        restarts, failures = self.turn.get("serverRestarts", 0), self.turn.get("failureRetries", 0)
        if turn["lane"] == "server_restart":
            restarts = restarts + 1 if turn.get(window) == self.turn.get(window) else 1
        else:
            failures += 1
        found = turn.get("serverRestarts", 0), turn.get("failureRetries", 0)
        if found != (restarts, failures):
            due = restarts, failures
            yield "separate-budgets", f"a {turn['lane']} leaves its restarts and retries at {found}, not {due}"

    def _effect(self, name: str, phase: str) -> Iterator[Broken]:
        before = self.effects.get(name)
        if phase != "started":
            if before != "started":
                yield "effect-once", f"the effect {name!r} is {phase} while it does not run"
        elif before is not None:
            yield "effect-once", f"the effect {name!r} is started again"
        elif self.state not in _UNDER_WAY:
            yield "effect-once", f"the effect {name!r} is started by a turn that is {self.state or 'not there'}"
        self.effects[name] = phase

    def _ask(self, data: Json) -> Iterator[Broken]:
        id = data["id"]
        state = self.asks[id][0] if id in self.asks else "unknown"
        if data["phase"] == "requested":
            if state != "unknown":
                yield "ask-once", f"{id} is asked again"
            elif self.state not in _UNDER_WAY:
                yield "ask-once", f"{id} is asked by a turn that is {self.state or 'not there'}"
            self.asks[id] = "open", None
            return
        if state != "open":
            yield "ask-once", f"{id} is resolved, though it is {state}"
        self.asks[id] = ("answered", canonical(data["answer"])) if "answer" in data else ("closed", None)


class Line:
    """The queue and the turn at its head, over the whole journal. It holds only the turns that are open."""

    def __init__(self) -> None:
        self._steers: OrderedDict[str, None] = OrderedDict()
        self._follow_ups: OrderedDict[str, None] = OrderedDict()
        self._later: dict[str, bool] = {}  # Those whose `at` has not come, and whether each is a steer.
        self._under_way: set[str] = set()
        self._new_steer: str | None = None  # A steer is queued by the commit that admits it. Resumed, it is none.
        self._to_be_held: set[str] = set()  # Those that were open when the run was restored.

    def take(self, kind: str, data: Json) -> Iterator[Broken]:
        if kind == "door.turn" and data["requestId"] in self._to_be_held:
            self._to_be_held.remove(data["requestId"])
            if data["state"] != "held":
                yield "effect-once", f"{data['requestId']!r} was open when the run was restored, and is not held"
        if kind == "door.restored":
            self._to_be_held = {*self._steers, *self._follow_ups, *self._later, *self._under_way}
        elif kind == "door.input":
            self._new_steer = data["requestId"] if data["whenBusy"] == "steer" else None
        elif kind == "door.turn" and data["state"] == "queued" and "wakeAt" in data:
            self._later[data["requestId"]] = data["requestId"] == self._new_steer
            self._new_steer = None
        elif kind == "door.turn":
            if self._later.pop(data["requestId"], False) and data["state"] == "queued":
                self._new_steer = data["requestId"]
            yield from self._move(data["requestId"], data["state"])

    def _move(self, id: str, state: str) -> Iterator[Broken]:
        if state == "queued":
            (self._steers if id == self._new_steer else self._follow_ups)[id] = None
            self._new_steer = None
            return
        if state == "running" and (id in self._steers or id in self._follow_ups):
            first = next(iter(self._steers or self._follow_ups))
            if first != id:
                yield "one-at-a-time", f"{id!r} starts ahead of {first!r}"
            elif self._under_way and id not in self._steers:
                yield "one-at-a-time", f"{id!r} starts while {min(self._under_way)!r} is under way"
        self._steers.pop(id, None)
        self._follow_ups.pop(id, None)
        if state in _UNDER_WAY:
            self._under_way.add(id)
        else:
            self._under_way.discard(id)
