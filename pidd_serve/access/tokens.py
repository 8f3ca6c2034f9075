"""Making scoped tokens, and checking a bearer token of either kind.

PyJWT takes longer to import than a run takes to wake, so it loads only when a scoped token is made or seen.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Iterable
from hmac import compare_digest
from typing import Any, Final, cast

from pidd_serve.access.grants import ROOT, SCOPES, Grant, expired_error
from pidd_serve.errors import UnauthorizedError, UsageError

DEFAULT_TTL_S: Final = 3600
# Whoever holds a scoped token can try keys against it offline, so a short key would give the root token away.
MIN_KEY_CHARS: Final = 32
_ALGORITHM: Final = "HS256"
_CACHED_TOKENS: Final = 1024
_LATEST_EXPIRY: Final = 2**40  # Past any real date, and small enough for a timer.
# Times from 2017 to 2128 in milliseconds, as JavaScript gives them. Read as seconds, they would make a token eternal.
_MILLISECONDS: Final = range(15 * 10**11, 50 * 10**11)
_HOW: Final = "Send the header 'Authorization: Bearer TOKEN'."


def make_token(
    root_token: str, *, run: str, scope: str | Iterable[str], subject: str | None = None, ttl: float = DEFAULT_TTL_S
) -> str:
    """A token for the run with this id, or for every run with "*", that lasts `ttl` seconds.

    `scope` is one or more names, in a list or with spaces between them. `root_token` may be the whole text of a token
    file, whose first token signs.
    """
    import jwt

    key = next(iter(split_tokens(root_token)), "") if isinstance(root_token, str) else ""
    if len(key) < MIN_KEY_CHARS:
        raise UsageError(
            f"A root token must be a string of {MIN_KEY_CHARS} characters or more to sign scoped tokens. "
            "Make one with `openssl rand -hex 32`."
        )
    if not isinstance(run, str) or not run:
        raise UsageError(f"run must be a run's id, or * for every run, not {run!r}.")
    if not isinstance(subject, str | None):
        raise UsageError(f"subject must be a string, not {subject!r}.")
    if isinstance(ttl, bool) or not isinstance(ttl, int | float) or not 0 < ttl < _LATEST_EXPIRY:
        raise UsageError(f"ttl must be a number of seconds above 0, not {ttl!r}.")
    claims = {"run": run, "scope": _scope_claim(scope), "exp": math.ceil(time.time() + ttl)}
    try:
        return jwt.encode({**claims, "sub": subject} if subject else claims, jwt.Key.load(key, _ALGORITHM), _ALGORITHM)
    except jwt.InvalidKeyError as error:
        raise UsageError(f"This root token cannot sign. {error}") from None


def split_tokens(text: str) -> tuple[str, ...]:
    """The tokens in the text of a token file."""
    return tuple(filter(None, map(str.strip, text.removeprefix("\ufeff").splitlines())))


def _scope_claim(scope: str | Iterable[str]) -> str:
    given = scope if isinstance(scope, Iterable) and not isinstance(scope, str) else [scope]
    names = " ".join(map(str, given)).replace(",", " ").split()
    if not names or not set(names) <= set(SCOPES):
        raise UsageError(f"scope must be one or more of {', '.join(SCOPES)}, not {' '.join(names)!r}.")
    return " ".join(dict.fromkeys(names))


class Verifier:
    """Turns an Authorization header into a grant. With no root token, every request has the root's."""

    def __init__(self, root_tokens: tuple[str, ...]) -> None:
        self._roots = [token.encode() for token in root_tokens]
        # Only tokens that passed are kept, so a stranger cannot fill the cache.
        self._cached = functools.lru_cache(_CACHED_TOKENS)(self._check)

    def verify(self, authorization: bytes | None) -> Grant:
        """Raises UnauthorizedError. Whether the grant covers a route and a run is for the caller to ask it."""
        if not self._roots:
            return ROOT
        if not authorization:
            raise UnauthorizedError(f"This door needs a token. {_HOW}")
        grant = self._cached(authorization)
        grant.require_unexpired()
        return grant

    def _check(self, authorization: bytes) -> Grant:
        scheme, _, token = authorization.strip().partition(b" ")
        token = token.strip()
        if scheme.lower() == b"bearer":
            if any(compare_digest(token, root) for root in self._roots):
                return ROOT
            if token.count(b".") == 2 and (claims := self._signed_claims(token)) is not None:
                return _grant_of(claims)
        raise UnauthorizedError(f"The token is wrong. {_HOW}")

    def _signed_claims(self, token: bytes) -> dict[str, Any] | None:
        """None unless one of the root tokens signed it."""
        import jwt

        for key in (root for root in self._roots if len(root) >= MIN_KEY_CHARS):
            try:
                # A check of `iat` would fail a backend whose clock is ahead, and that of `sub` refuses a null.
                checks = {"require": ["exp", "run", "scope"], "verify_iat": False, "verify_sub": False}
                return jwt.decode(token, jwt.Key.load(key, _ALGORITHM), [_ALGORITHM], cast(Any, checks))
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError):
                continue
            except jwt.ExpiredSignatureError:
                raise expired_error() from None
            except jwt.PyJWTError as error:
                raise UnauthorizedError(f"The token cannot be used: {str(error)[:200].rstrip('.')}.") from None
        return None


def _grant_of(claims: dict[str, Any]) -> Grant:
    for name in ("run", "scope", "sub"):
        if not isinstance(claims.get(name), str | None):  # PyJWT has refused a null in a required claim.
            raise UnauthorizedError(f"The token cannot be used: its {name} claim must be a string.")
    if (expires := int(claims["exp"])) in _MILLISECONDS:
        raise UnauthorizedError("The token cannot be used: its exp claim must be in seconds, not milliseconds.")
    names = claims["scope"].split()
    scopes = tuple(scope for scope in SCOPES if scope in names)
    return Grant(scopes, claims["run"], claims.get("sub") or None, min(expires, _LATEST_EXPIRY))
