"""A turn's states, and the one table of moves between them. The store enforces it, and the checker reads it."""

from __future__ import annotations

from typing import Final, Literal, TypeAlias

TurnState: TypeAlias = Literal["queued", "running", "waiting", "done", "failed", "aborted", "held"]
# A turn of `Turns`; a steer that such a turn may read; or a turn that a plain hook runs by itself.
TurnKind: TypeAlias = Literal["turn", "steer", "hook"]

OPEN_STATES: Final = frozenset({"queued", "running", "waiting"})
FINAL_STATES: Final = frozenset({"done", "aborted"})  # The ends that cannot be resumed.
END_STATES: Final[tuple[TurnState, ...]] = ("done", "failed", "aborted", "held")

_ALL: Final[tuple[TurnKind, ...]] = ("turn", "steer", "hook")
_QUEUED: Final[tuple[TurnKind, ...]] = ("turn", "steer")

# From any of these states, to any of these, for these kinds of turn. None is a request that has no turn yet.
_TABLE: Final[list[tuple[tuple[TurnState | None, ...], tuple[TurnState, ...], tuple[TurnKind, ...]]]] = [
    ((None, "failed", "held"), ("queued",), _QUEUED),
    (("queued",), ("running", "aborted"), _QUEUED),
    (("queued",), ("queued",), _QUEUED),  # Its input's `at` has come.
    (("queued",), ("held",), _QUEUED),  # In a run that was restored.
    (("running",), END_STATES, _ALL),
    (("running", "waiting"), ("waiting",), _QUEUED),
    (("waiting",), ("running", *END_STATES), _QUEUED),
    (("failed", "held"), ("aborted",), _ALL),
    # A steer that ended with the turn that read it goes on when that turn is resumed.
    (("failed", "held"), ("running",), ("steer",)),
    # A plain hook has no queue of ours, and may report several runs for one input.
    ((None, *END_STATES), ("running", *END_STATES), ("hook",)),
]
_MOVES: Final = frozenset(
    (old, new, kind) for olds, news, kinds in _TABLE for old in olds for new in news for kind in kinds
)


def may_move(old: str | None, new: str, kind: TurnKind) -> bool:
    return (old, new, kind) in _MOVES
