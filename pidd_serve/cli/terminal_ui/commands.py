"""The commands that we suggest to a person, ready to paste."""

from __future__ import annotations

import functools
import os
import shlex
import shutil
import sys

from pidd_serve.options import StrPath
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json


class Commands:
    """They name the target as the person did. A directory finds its own address and token, whenever it is used."""

    def __init__(self, target: str, token_file: StrPath | None) -> None:
        self._target = os.path.abspath(target) if os.path.exists(target) else target
        self._flags = [] if token_file is None else ["--token-file", os.path.abspath(token_file)]

    def resume(self, request_id: str, *, accept: bool = False) -> str:
        return self._command("resume", [request_id], ["--accept"] * accept)

    def answer(self, ask: Json) -> str:
        return self._command("answer", [ask["id"], encode((ask.get("choices") or ["..."])[0])], [])

    def _command(self, name: str, values: list[str], flags: list[str]) -> str:
        flags = [*flags, *self._flags]
        if any(value.startswith("-") for value in values):
            return shlex.join([*_program(), name, self._target, *flags, "--", *values])
        return shlex.join([*_program(), name, self._target, *values, *flags])


@functools.cache
def _program() -> list[str]:
    """This installation's command, which need not be on the `PATH`."""
    script = os.path.join(os.path.dirname(sys.executable), "pidd-serve")
    if not os.path.exists(script):
        return [sys.executable, "-m", "pidd_serve"]
    found = shutil.which("pidd-serve")
    return ["pidd-serve" if found and os.path.samefile(found, script) else script]
