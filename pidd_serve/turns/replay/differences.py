"""The ways in which a replay can contradict the stored past, and the endings that hold its turn for them."""

from __future__ import annotations

from collections.abc import Collection
from typing import Final

from pidd_serve.store.rows import ACTS, Step
from pidd_serve.turns.endings import Ended
from pidd_serve.turns.replay.verb import Verb

_NAMES_SHOWN: Final = 5
_MEND: Final = "Deploy code that fits what is stored, and resume the turn."
_CALLS: Final = ("step", "effect")


class Contradiction(Exception):
    """A difference that shows only when a stored result is read. The pass holds its turn, and no code sees this."""

    def __init__(self, held: Ended) -> None:
        self.held = held


def of_verb(verb: Verb, stored: Step) -> Ended | None:
    """If a verb does not fit the row that is stored under its name."""
    if stored.is_placeholder:
        return None
    if stored.kind == verb.kind:
        found = verb.difference(stored)
    else:
        what = f"{verb.name!r} is stored with the kind {stored.kind}, and is now of the kind {verb.kind}."
        if not (stored.kind in _CALLS and verb.kind in _CALLS and stored.has_result):
            return Ended("held", "code_changed", f"{what} {_MEND}")  # Its stored outcome is of no use to this verb.
        found = "code_changed", what, verb.kind
    return None if found is None else of_change(verb.name, *found)


def of_change(name: str, reason: str, what: str, digest: str) -> Ended:
    message = f"{what} {_MEND} Or resume it with accept: true, to go on with the stored outcome of {name!r}."
    return Ended("held", reason, message, difference={"changed": name, "digest": digest})


def of_new_verb(verb: Verb, unmet: Collection[Step]) -> Ended:
    """A new effect or ask would start, though stored ones have not been reached."""
    if verb.kind not in ACTS:
        return of_unmet(f"The new {verb.kind} {verb.name!r} would open", unmet)
    renamed = any(step.kind == verb.kind for step in unmet)
    then = f"start {verb.name!r}. If that is a stored {verb.kind} under a new name, it would then take place twice"
    ending = of_unmet(f"The new {verb.kind} {verb.name!r} would start", unmet, then)
    return ending._replace(reason="code_changed") if renamed else ending


def of_unmet(what: str, unmet: Collection[Step], then: str = "go on without them") -> Ended:
    named = [f"{step.kind} {step.name!r}" for step in unmet]
    listed = ", ".join(named[:_NAMES_SHOWN]) + (f" and {len(named) - _NAMES_SHOWN} more" * (len(named) > _NAMES_SHOWN))
    message = (
        f"{what}, but this replay has not reached the stored {listed}. {_MEND} "
        f"Or resume it with accept: true, to let what is stored stand and {then}."
    )
    return Ended("held", "replay_diverged", message, difference={"unmet": [step.name for step in unmet]})
