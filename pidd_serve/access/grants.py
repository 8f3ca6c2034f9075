"""What a checked token allows, as plain data that needs no run and no key."""

from __future__ import annotations

import json
import time
from collections.abc import Collection
from typing import Final, Literal, NamedTuple, TypeAlias, get_args

from pidd_serve.errors import ForbiddenError, UnauthorizedError

Scope: TypeAlias = Literal["chat", "read", "approve", "signal", "monitor"]

SCOPES: Final[tuple[Scope, ...]] = get_args(Scope)
EVERY_RUN: Final = "*"


class Grant(NamedTuple):
    scopes: tuple[Scope, ...] = ()
    run: str = EVERY_RUN
    subject: str | None = None
    expires: int | None = None  # In epoch seconds. A root token never does.
    root: bool = False

    def has(self, scope: Scope) -> bool:
        return self.root or scope in self.scopes or (scope == "read" and "approve" in self.scopes)

    def require(self, scopes: Collection[Scope], to: str) -> None:
        """Refuse a token that has none of these scopes. With none named, only a root token passes."""
        if not (self.root or any(map(self.has, scopes))):
            needed = f"the scope {' or '.join(scopes)}" if scopes else "the root token"
            raise ForbiddenError(f"This token may not {to}. That needs {needed}.")

    def require_run(self, run: str) -> None:
        """Refuse a token for another run. Give `EVERY_RUN` for a request that is about all runs."""
        if self.run not in (EVERY_RUN, run):
            raise ForbiddenError(f"This token is good only for the run {self.run[:200]!r}.")

    def seconds_left(self) -> float | None:
        return None if self.expires is None else self.expires - time.time()

    def require_unexpired(self) -> None:
        if self.expires is not None and self.expires <= time.time():
            raise expired_error()

    def dumps(self) -> str:
        """One line of ASCII, which fits in a header. It is not signed, so send it only where no client can write."""
        return json.dumps(self, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str | bytes) -> Grant:
        scopes, *others = json.loads(text)
        return cls(tuple(scopes), *others)


ROOT: Final = Grant(root=True)
NOTHING: Final = Grant()


def expired_error() -> UnauthorizedError:
    return UnauthorizedError("The token has expired. Get a new one, and send the same request again.")
