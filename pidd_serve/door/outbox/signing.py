"""Webhook secrets and signatures, as Standard Webhooks defines them."""

from __future__ import annotations

import base64
import hmac
from collections.abc import Sequence
from typing import Final

from pidd_serve.access.token_files import read_start
from pidd_serve.errors import UsageError
from pidd_serve.options import StrPath

_PREFIX: Final = "whsec_"
_MAX_FILE_BYTES: Final = 4096
# The standard asks for 24. Some providers hand out 16, which is still beyond guessing.
_MIN_KEY_BYTES: Final = 16
_MAKE_ONE: Final = "Make one with: echo whsec_$(openssl rand -base64 32)"


def read_secrets(path: StrPath) -> list[str]:
    """The base64 of each secret in the file, which has several while one is being rotated."""
    try:
        data, _ = read_start(path, _MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Cannot read --webhook-secret-file {path}: {error.strerror}. Check the path.") from None
    if data is None or len(data) > _MAX_FILE_BYTES:
        raise UsageError(f"--webhook-secret-file {path} must be a regular file of at most {_MAX_FILE_BYTES} bytes.")
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    secrets = [line.strip().removeprefix(_PREFIX).rstrip("=") for line in text.splitlines() if line.strip()]
    if not secrets:
        raise UsageError(f"--webhook-secret-file {path} is empty. {_MAKE_ONE}")
    if any(len(_key(secret)) < _MIN_KEY_BYTES for secret in secrets):
        raise UsageError(
            f"--webhook-secret-file {path} must hold one secret a line: {_PREFIX} and then the base64 of at least "
            f"{_MIN_KEY_BYTES} random bytes. {_MAKE_ONE}"
        )
    return secrets


def signed_headers(secrets: Sequence[str], id: str, at_s: int, body: bytes) -> dict[str, str]:
    signed = f"{id}.{at_s}.".encode() + body
    signatures = (base64.b64encode(hmac.digest(_key(secret), signed, "sha256")).decode() for secret in secrets)
    return {
        "webhook-id": id,
        "webhook-timestamp": str(at_s),
        "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
    }


def _key(secret: str) -> bytes:
    """Empty if it is not base64."""
    try:
        return base64.b64decode(secret + "=" * (-len(secret) % 4), validate=True)
    except ValueError:
        return b""
