"""What stands for an id that held redacted text. The id can be recognised by it, so it is never taken again."""

from __future__ import annotations

from hashlib import blake2b
from typing import Final

ALIAS_PREFIX: Final = "redacted-"


def alias_of(id: str) -> str:
    return ALIAS_PREFIX + blake2b(id.encode(errors="surrogatepass"), digest_size=12).hexdigest()
