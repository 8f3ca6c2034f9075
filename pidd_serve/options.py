"""An instance's settings. The command line, `PIDD_*` variables and library keywords all end up here."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from typing import Any, Final, Literal, NamedTuple, TypeAlias, get_args
from urllib.parse import urlsplit

from pidd_serve.errors import UsageError
from pidd_serve.limits import DEFAULT_MAX_BODY_BYTES, DEFAULT_MAX_UPLOAD_BYTES, MAX_AGE_S

StrPath: TypeAlias = str | os.PathLike[str]
# Which children are confined: those that a model drives, those and `--exec`, MCP servers too, or none.
SandboxMode: TypeAlias = Literal["auto", "commands", "on", "off"]
SANDBOX_MODES: Final = get_args(SandboxMode)

# "auto" parks after this long on an inherited socket, and never on our own, where nothing would wake the run.
AUTO_PARK_S: Final = 60.0
_UNIT_SECONDS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Options(NamedTuple):
    """Times are seconds. `None` turns a kind of parking off."""

    listen: str = "127.0.0.1:8700"
    id: str | None = None
    from_dir: StrPath | None = None
    submit_timeout: float = 30
    abort_timeout: float = 5
    drain_timeout: float = 10
    stall_timeout: float = 1800
    park_idle: float | Literal["auto", "off"] | None = "auto"
    park_threshold: float | Literal["auto", "off"] | None = "auto"
    retain: float | str | None = None  # Seconds, or a text such as "30d". `checked_options` makes it seconds.
    token_file: StrPath | None = None
    allow_origin: Sequence[str] = ()
    max_body: int = DEFAULT_MAX_BODY_BYTES
    max_upload: int = DEFAULT_MAX_UPLOAD_BYTES
    sandbox: SandboxMode = "auto"
    allow_read: Sequence[StrPath] = ()
    allow_write: Sequence[StrPath] = ()
    network: Literal["on", "off"] = "on"
    webhook: str | None = None
    webhook_secret_file: StrPath | None = None


def checked_options(**given: Any) -> Options:
    if unknown := given.keys() - Options._fields:
        raise UsageError(f"Unknown option {min(unknown)!r}. The options are {', '.join(Options._fields)}.")
    if isinstance(given.get("allow_origin"), str):
        given["allow_origin"] = [given["allow_origin"]]
    for name in given.keys() & {"allow_read", "allow_write"}:
        given[name] = _absolute_paths(name, given[name])
    if given.get("retain") is not None:
        try:
            given["retain"] = age(str(given["retain"]))
        except ValueError as error:
            raise UsageError(f"--retain must be {error}, not {given['retain']!r}.") from None
    if given.get("webhook_secret_file") is not None:
        given["webhook_secret_file"] = _absolute_paths("webhook_secret_file", [given["webhook_secret_file"]])[0]
    options = Options(**given)
    if options.webhook is not None:
        _check_webhook(options)
    for name, choices in (("sandbox", SANDBOX_MODES), ("network", ("on", "off"))):
        if getattr(options, name) not in choices:
            raise UsageError(f"--{name} must be {' or '.join(choices)}, not {getattr(options, name)!r}.")
    for name in ("submit_timeout", "abort_timeout", "max_body", "max_upload"):
        _check_number(name, getattr(options, name), zero_allowed=False)
    for name in ("drain_timeout", "stall_timeout"):
        _check_number(name, getattr(options, name), zero_allowed=True)
    for name in ("park_idle", "park_threshold"):
        if getattr(options, name) not in (None, "auto", "off"):
            _check_number(name, getattr(options, name), zero_allowed=True)
    if options.id is not None and not (isinstance(options.id, str) and options.id):
        raise UsageError(f"--id must be a name, not {options.id!r}.")
    return options


def age(text: str) -> float:
    """An age in seconds."""
    found = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?([smhdSHD]?)", text.strip())  # "M" may be meant as months.
    if not found:
        raise ValueError("seconds, or a number with s, m, h or d, such as 3600 or 30d")
    return min(float(found[1]) * _UNIT_SECONDS[found[2].lower() or "s"], MAX_AGE_S)


def park_seconds(setting: float | str | None, *, inherited: bool) -> float | None:
    if setting == "auto":
        return AUTO_PARK_S if inherited else None
    return None if setting is None or setting == "off" else float(setting)


def is_seconds(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _absolute_paths(name: str, given: Any) -> tuple[str, ...]:
    """`~` is expanded here, since no shell does it in an environment file or after `--flag=`."""
    paths = list(given) if isinstance(given, list | tuple) else [given]
    for path in paths:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
            raise UsageError(f"--{name.replace('_', '-')} must be a path, not {path!r}.")
    return tuple(os.path.abspath(os.path.expanduser(os.fsdecode(path))) for path in paths)


def _check_webhook(options: Options) -> None:
    """The message does not quote the URL, which may hold a password."""
    try:
        parts = urlsplit(url := options.webhook if isinstance(options.webhook, str) else "")
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not (usable and url.isprintable() and " " not in url):
        raise UsageError("--webhook must be a URL that starts with https:// or http://, and has no spaces.")
    if options.webhook_secret_file is None:
        raise UsageError(
            "--webhook needs --webhook-secret-file, so that the receiver can tell that a post is ours. "
            "Make one with: echo whsec_$(openssl rand -base64 32) > FILE"
        )


def _check_number(name: str, value: object, *, zero_allowed: bool) -> None:
    if not is_seconds(value) or (value == 0 and not zero_allowed):
        least = "0 or more" if zero_allowed else "above 0"
        raise UsageError(f"--{name.replace('_', '-')} must be a number {least}, not {value!r}.")
