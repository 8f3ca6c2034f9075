"""What `Turns` should do, in as few lines as possible. It knows nothing of stores, processes or time."""

from collections import Counter
from dataclasses import dataclass, field

RESTARTS = 2

# The text of an input picks what its turn does. Reference._play says the same, without waiting.
APP = f"""
    async def turn(t):
        id = t.request_id

        async def effect(name):
            note("effects", f"{{id}} {{name}}")
            if name == "slow":
                await gate(id)

        await t.effect("first", effect, "first")
        if t.text == "ask":
            await t.ask("go", id)
            await t.steers()
        elif t.text == "slow step":
            await t.step("slow", gate, id)
        elif t.text == "slow effect":
            await t.effect("slow", effect, "slow")
        elif t.text == "fail once" and not await t.run.recall(id):
            await t.run.remember(id, True)
            raise TurnFailed("once")
        await t.effect("last", effect, "last")
        return id

    app = App(Turns(turn, replay=True, lanes=Lanes(restarts={RESTARTS}, restart_backoff=0)))
"""
KINDS = ("quick", "ask", "slow step", "slow effect", "fail once")


@dataclass(eq=False)
class Turn:
    id: str
    kind: str
    steer: bool
    state: str = "queued"
    reason: str | None = None
    restarts: int = 0
    passes: int = 0
    blocked: int = 0  # How often it has come to its gate.
    released: bool = False  # Its ask is answered, or its gate is open.
    answer: str | None = None
    effects: set = field(default_factory=set)


class Reference:
    def __init__(self):
        self.turns, self.queue, self.current = {}, [], None

    def submit(self, id, kind, when_busy):
        """Returns the reply's HTTP status."""
        if id in self.turns:
            return 200 if self.turns[id].kind == kind else 422
        if when_busy == "reject" and self.current:
            return 409
        self.turns[id] = Turn(id, kind, when_busy == "steer")
        self._enqueue(self.turns[id])
        return 200

    def abort(self, id=None):
        if (named := self.turns.get(id)) and named.state in ("held", "failed"):
            named.state, named.reason = "aborted", None
            return "aborted"
        hit = [turn for turn in (self.current, *self.queue) if turn and id in (None, turn.id)]
        for turn in hit:
            self._end(turn, "aborted")
        self._advance()
        return "aborted" if hit else "idle"

    def resume(self, id):
        turn = self.turns.get(id)
        if turn is None or turn.state not in ("held", "failed"):
            return 409 if turn else 404
        turn.state, turn.reason, turn.restarts, turn.steer = "queued", None, 0, False
        self._enqueue(turn)
        return 200

    def release(self):
        self.current.released = True
        self._play(self.current)
        self._advance()

    def interrupt(self):
        """A crash or a drain. A turn that only waits is none the worse for it."""
        turn = self.current
        if turn and turn.state == "running":
            if turn.restarts == RESTARTS:
                self._end(turn, "held", "restart_limit")
            else:
                turn.restarts += 1
                self._play(turn)
            self._advance()

    def effects(self):
        return Counter(f"{turn.id} {name}" for turn in self.turns.values() for name in turn.effects)

    def _enqueue(self, turn):
        self.queue = sorted([*self.queue, turn], key=lambda each: not each.steer)
        self._advance()

    def _advance(self):
        while self.queue and not self.current:
            self.current = self.queue.pop(0)
            self._play(self.current)

    def _play(self, turn):
        turn.passes += 1
        turn.effects.add("first")
        if turn.kind == "fail once" and turn.passes == 1:
            self._end(turn, "failed", "once")
        elif turn.released or turn.kind in ("quick", "fail once"):
            turn.effects.add("last")
            for ended in [turn, *(each for each in self.queue if each.steer and turn.kind == "ask")]:
                ended.answer = turn.id
                self._end(ended, "done")
        elif turn.kind == "ask":
            turn.state = "waiting"
        elif "slow" in turn.effects:
            self._end(turn, "held", "effect_interrupted")
        else:
            turn.state, turn.blocked = "running", turn.blocked + 1
            if turn.kind == "slow effect":
                turn.effects.add("slow")

    def _end(self, turn, state, reason=None):
        turn.state, turn.reason = state, reason
        self.queue = [each for each in self.queue if each is not turn]
        if turn is self.current:
            self.current = None
