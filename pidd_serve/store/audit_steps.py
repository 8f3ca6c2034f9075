"""The rules for the rows that a turn's replay goes by: they must tell the same past as its journal. Pure."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Final

from pidd_serve.protocol.codec import canonical, decode
from pidd_serve.store.audit_rules import Broken, Life
from pidd_serve.store.rows import Step

# The phases in the journal that a stored outcome allows. An effect whose result cannot be used is `done` there.
_PHASES: Final = {"done": ("done",), "failed": ("done", "raised", "interrupted")}


def check_steps(life: Life, steps: list[Step], format_1_end: int) -> Iterator[Broken]:
    """`format_1_end` is the newest entry that was written in store format 1, which kept less."""
    yield from _effects(life, {step.name: step for step in steps if step.kind == "effect"}, format_1_end)
    yield from _asks(life, [step for step in steps if step.kind == "ask" and not step.is_placeholder], format_1_end)


def _effects(life: Life, rows: dict[str, Step], format_1_end: int) -> Iterator[Broken]:
    for name in rows.keys() - life.effects.keys():
        yield "same-replay", f"the effect {name!r} has a stored step, and never started"
    for name, phase in life.effects.items():
        if (row := rows.get(name)) is None:
            yield "effect-once", f"the effect {name!r} has no stored step, so a replay would start it again"
        elif row.has_result and phase not in _PHASES[row.state]:
            yield "same-replay", f"the effect {name!r} is {phase}, and a replay would find it {row.state}"
        elif not row.digest and life.began_at["effect", name] > format_1_end:
            yield "same-replay", f"the effect {name!r} has no digest, so a replay could bring other arguments"


def _asks(life: Life, rows: list[Step], format_1_end: int) -> Iterator[Broken]:
    stored = set()
    for row in rows:
        ask = decode(row.value or "")
        stored.add(ask["id"])
        unanswered = "closed" if row.has_result else "open", None
        if life.asks.get(ask["id"]) != (("answered", canonical(ask["answer"])) if row.state == "done" else unanswered):
            yield "same-replay", f"a replay would find another outcome of {ask['id']} than the journal gives"
    for id, (state, _) in life.asks.items():
        # Format 1 dropped an answer that came just as the code cancelled its ask.
        if state != "closed" and id not in stored and life.began_at["ask", id] > format_1_end:
            yield "same-replay", f"{id} is {state} and has no stored step, so a replay would ask it again"
