"""The flags of an instance. Each can also be set by its `PIDD_*` variable, which a flag overrides."""

from __future__ import annotations

import argparse
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, Final, NamedTuple

from pidd_serve.errors import UsageError
from pidd_serve.limits import KIB
from pidd_serve.options import SANDBOX_MODES, Options, age, checked_options


class Flag(NamedTuple):
    name: str
    metavar: str | None  # None for a switch.
    help: str
    parse: Callable[[str], Any] = str
    split: Callable[[str], list[str]] | None = None  # For a repeatable flag: how its variable holds several.

    @property
    def dest(self) -> str:
        return self.name.removeprefix("--").replace("-", "_")

    @property
    def variable(self) -> str:
        return f"PIDD_{self.dest.upper()}"


def seconds(text: str) -> float:
    try:
        return float(text.strip().removesuffix("s"))
    except ValueError:
        raise ValueError("a number of seconds, such as 30 or 0.5") from None


def seconds_or_off(text: str) -> float | None:
    try:
        return None if text.strip().lower() == "off" else seconds(text)
    except ValueError as error:
        raise ValueError(f"{error}, or off") from None


def seconds_or_zero(text: str) -> float:
    return seconds_or_off(text) or 0


def age_or_off(text: str) -> str | None:
    if text.strip().lower() == "off":
        return None
    age(text)
    return text


def size(text: str) -> int:
    found = re.fullmatch(r"(\d{1,15}) ?(?:([kmg])(?:ib)?|b)?", text.strip().lower())
    if not found:
        raise ValueError("a number of bytes, such as 1000000, 512KiB or 16MiB")
    return int(int(found[1]) * KIB ** " kmg".index(found[2] or " "))


def count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,15}|[0-9]{1,3}([,_][0-9]{3}){1,4}", text.strip()) or not text.strip(" +0,_"):
        raise ValueError("a whole number above 0")
    return int(text.replace(",", ""))


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.strip().lower() not in choices:
            raise ValueError(" or ".join(choices))
        return text.strip().lower()

    return parse


def switch(text: str) -> bool:
    return one_of("1", "true", "yes", "0", "false", "no")(text) in ("1", "true", "yes")


def words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def paths(text: str) -> list[str]:
    """As in `PATH`, or one a line."""
    return [path.strip() for path in re.split(r"[:\n]", text) if path.strip()]


INSTANCE_FLAGS: Final = (
    Flag(
        "--listen",
        "HOST:PORT|unix:PATH",
        "where to listen (127.0.0.1:8700; port 0 picks one); an inherited socket wins",
    ),
    Flag("--id", "ID", "the run's id (the directory's name)"),
    Flag("--from", "DIR", "if the run is new, start it as a fork of this released run"),
    Flag(
        "--token-file", "FILE", "require a token: one of this file's, or one that they signed; needed beyond loopback"
    ),
    Flag("--allow-origin", "ORIGIN", "let pages from this origin use the door; repeatable", split=words),
    Flag(
        "--sandbox",
        "|".join(SANDBOX_MODES),
        "what to confine: bash and --acp (auto), --exec too (commands), MCP servers too (on), or nothing (off)",
        one_of(*SANDBOX_MODES),
    ),
    Flag("--allow-read", "PATH", "let confined commands read this file or directory; repeatable", split=paths),
    Flag("--allow-write", "PATH", "let confined commands read and write it; repeatable", split=paths),
    Flag("--network", "on|off", "whether confined commands may use the network (on)", one_of("on", "off")),
    Flag("--webhook", "URL", "post to this URL when an ask opens or a turn ends"),
    Flag("--webhook-secret-file", "FILE", "sign those posts with this file's whsec_ secret"),
    Flag("--max-body", "BYTES", "the largest request body (16MiB)", size),
    Flag("--max-upload", "BYTES", "the largest file that PUT /files takes (4GiB)", size),
    Flag("--submit-timeout", "SECONDS", "how long a hook may take to accept an input (30)", seconds),
    Flag("--abort-timeout", "SECONDS", "how long an abort or a close may take (5)", seconds),
    Flag("--drain-timeout", "SECONDS", "how long a stop waits for the running turn (10)", seconds),
    Flag("--stall-timeout", "SECONDS", "fail a turn that is silent this long (1800; 0 is off)", seconds_or_zero),
    Flag("--park-idle", "SECONDS|off", "exit after this long with no work (60 under a host, else off)", seconds_or_off),
    Flag("--park-threshold", "SECONDS|off", "exit for a wait longer than this (likewise)", seconds_or_off),
    Flag("--retain", "AGE|off", "drop entries older than this, such as 30d, as the run goes (off)", age_or_off),
    Flag("--log-format", "text|json", "the format of the log on standard error (text)", one_of("text", "json")),
)


def add_flags(parser: argparse.ArgumentParser, title: str, flags: Sequence[Flag]) -> None:
    group = parser.add_argument_group(title)
    for flag in flags:
        if flag.metavar is None:
            group.add_argument(flag.name, action="append_const", const="1", help=flag.help)
        else:
            group.add_argument(flag.name, action="append", metavar=flag.metavar, help=flag.help)


def settings(args: argparse.Namespace, flags: Sequence[Flag]) -> dict[str, Any]:
    """The values of the flags that were given, on the command line or by their variables."""
    found = {}
    for flag in flags:
        texts, source = getattr(args, flag.dest, None), flag.name
        if not texts and (text := os.environ.get(flag.variable, "").strip()):
            texts, source = flag.split(text) if flag.split else [text], flag.variable
        values = [_parse(flag, source, text) for text in texts or ()]
        if values:
            found[flag.dest] = values if flag.split else values[-1]
    return found


def typed_flags(args: argparse.Namespace, flags: Sequence[Flag]) -> list[str]:
    """The flags that were on the command line, to be passed on to another process."""
    return [
        flag.name if flag.metavar is None else f"{flag.name}={text}"
        for flag in flags
        for text in getattr(args, flag.dest) or ()
    ]


def options_from(given: dict[str, Any]) -> Options:
    return checked_options(
        **{"from_dir" if key == "from" else key: given[key] for key in given.keys() - {"log_format"}}
    )


def _parse(flag: Flag, source: str, text: str) -> Any:
    try:
        return flag.parse(text)
    except ValueError as error:
        raise UsageError(f"{source} must be {error}, not {text!r}.") from None
