"""Lets the pages of allowed origins read replies, and refuses those of other sites."""

from __future__ import annotations

from pidd_serve.http.call import Call
from pidd_serve.http.guard import Guard


def check_origin(call: Call, guard: Guard, methods: bytes) -> bool:
    """Add the headers that the reply needs. Returns whether this is a preflight, which gets an empty reply."""
    headers, origin = call.headers, call.headers.get(b"origin")
    if guard.check_site(call.scope.get("server"), headers.get(b"host"), origin):
        call.reply_headers += [
            (b"access-control-allow-origin", origin or b""),
            (b"access-control-expose-headers", b"Retry-After, Content-Disposition"),
            (b"vary", b"Origin"),
        ]
    if not (origin and call.scope["method"] == "OPTIONS" and b"access-control-request-method" in headers):
        return False
    wanted = headers.get(b"access-control-request-headers", b"authorization, content-type, last-event-id")
    call.reply_headers += [
        (b"access-control-allow-methods", methods),
        (b"access-control-max-age", b"600"),
        (b"access-control-allow-headers", wanted),
    ]
    return True
