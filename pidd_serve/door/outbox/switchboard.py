"""Takes letters from run to run, and finds the calls that could never end. It keeps no state."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Final, TypeAlias, cast

from pidd_serve.door.outbox import letters
from pidd_serve.door.outbox.letters import Standing, Wait
from pidd_serve.protocol.codec import decode
from pidd_serve.protocol.parcels import Parcel, Receipt
from pidd_serve.protocol.wire import Json

# Gives a letter to the run of that name, wherever it is. Returns the status and the body of the reply.
Hand: TypeAlias = Callable[[str, Json], Awaitable[tuple[int, Json]]]

_NO_RUN: Final = (404, 410)
_FOR_GOOD: Final = (400, 413, 422, *_NO_RUN)


class Switchboard:
    def __init__(self, hand: Hand) -> None:
        self._hand = hand

    async def deliver(self, parcel: Parcel) -> Receipt:
        letter = decode(parcel.body)
        status, reply = await self._hand(parcel.run, letter)
        if letter["type"] == "call":
            status, reply = await self._follow_up(letter["from"], parcel.run, letter["id"], status, reply)
        if status == 200 or (status in _NO_RUN and letter["type"] != "send"):
            return Receipt("delivered")
        # A plain hook's failure has the input's `status`, which is stored and stands.
        refused = status in _FOR_GOOD or reply.get("status") in ("FAILED", "UNKNOWN")
        return Receipt("refused" if refused else "failed", reply.get("message", ""))

    async def look_into(self, caller: str, run: str, id: str) -> None:
        """End a call that its run has taken, if no report will ever come of it."""
        status, reply = await self._hand(run, letters.letter("inquiry", caller, id))
        await self._follow_up(caller, run, id, status, reply)

    async def _follow_up(self, caller: str, run: str, id: str, status: int, reply: Json) -> tuple[int, Json]:
        """Act on the reply to a call or an inquiry. Returns the reply to the last letter that this took."""
        if status in _NO_RUN:
            return await self._hand(caller, (letters.deletion if status == 410 else letters.loss)(run, id))
        if status in _FOR_GOOD:
            message = f"The run {run!r} refused the input. {reply['message']}"
            return await self._hand(caller, letters.failure(run, id, "CallRefused", message))
        if status == 200 and "report" in reply:
            return await self._hand(caller, reply["report"])
        if status == 200 and (cycle := await self._find_cycle(id, cast(Standing, reply))):
            return await self._break(cycle)
        return status, reply

    async def _find_cycle(self, id: str, standing: Standing) -> list[tuple[Wait, bool]] | None:
        """The calls that lead from the call `id` back to it, each with whether its turn is queued.

        A run takes one turn at a time. So a call waits for the callee's current turn, be that its own or another,
        and with it for each call of that turn. The call that closes a cycle finds all its others stored.
        """
        queued = {id: standing.get("queued", False)}
        paths = [[wait] for wait in standing.get("waits", ())]
        while paths:
            path = paths.pop()
            last = path[-1]
            if last["id"] == id:
                return [(wait, queued[wait["id"]]) for wait in path]
            if last["id"] not in queued:
                status, reply = await self._hand(last["run"], letters.letter("inquiry", last["caller"], last["id"]))
                queued[last["id"]] = status == 200 and reply.get("queued", False)
                paths += [[*path, wait] for wait in reply.get("waits", ())]
        return None

    async def _break(self, cycle: list[tuple[Wait, bool]]) -> tuple[int, Json]:
        """Withdraw the newest call that has not started. All who find the same cycle choose the same."""
        waits = [wait for wait, _ in cycle]
        victim = max(cycle, key=lambda each: (each[1], each[0]["at"], each[0]["id"]))[0]
        after = waits.index(victim) + 1
        names = [victim["run"], *(wait["run"] for wait in waits[after:] + waits[:after])]
        letter = letters.letter("cycle", victim["caller"], victim["id"], message=letters.cycle_message(names))
        return await self._hand(victim["run"], letter)
