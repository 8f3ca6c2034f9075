"""`--exec`: a turn is one run of a command."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import Sequence
from typing import Final

from pidd_serve.access.secrets import PAUSE_S, MaskedStream
from pidd_serve.door.app import App
from pidd_serve.errors import ProcessLost, TurnFailed
from pidd_serve.harnesses.attachments import file_note
from pidd_serve.harnesses.child import Child
from pidd_serve.limits import MAX_VALUE_BYTES
from pidd_serve.protocol.codec import too_large
from pidd_serve.turns.hook import Turns
from pidd_serve.turns.turn import Turn

_KEEP_SURROGATES: Final = "pidd_serve.keep_surrogates"
_pass_surrogates: Final = codecs.lookup_error("surrogatepass")


class ExecHarness:
    harness = "exec"
    runs_commands = True
    child_kinds = ("exec",)

    def __init__(self, argv: Sequence[str], *, replay: bool) -> None:
        self._argv, self._replay = argv, replay

    async def __call__(self, t: Turn) -> str | None:
        if not self._replay:
            await t.hold_if_cut()  # From here on the command may have acted.
        secrets = t.secrets
        decoder, masked = codecs.getincrementaldecoder("utf-8")(_KEEP_SURROGATES), secrets.stream()
        size = 0
        env = secrets.program_environment()
        async with Child(t, self._argv, env, secrets, kind="exec", on_stderr=t.alive) as child:
            text = "\n".join(filter(None, [t.text, *map(file_note, t.files)]))
            child.send(text.encode(errors="surrogatepass"), last=True)
            while data := await _read(t, child, masked):
                size += len(data)
                if size > MAX_VALUE_BYTES:
                    raise too_large("The command's output")
                t.stream(masked.feed(decoder.decode(data)))
            t.stream(masked.feed(decoder.decode(b"", final=True)) + masked.end())
            code = await child.wait()
        if code < 0:
            raise ProcessLost(f"The command {child.epitaph()}", pid=child.pid)
        if code > 0:
            raise TurnFailed("error", f"The command {child.epitaph()}")
        return None if size else ""  # None makes what was streamed the answer.


async def _read(t: Turn, child: Child, masked: MaskedStream) -> bytes:
    if masked.awaits_pause:
        try:
            async with asyncio.timeout(PAUSE_S):
                return await child.read()
        except TimeoutError:
            t.stream(masked.pause())
    return await child.read()


def exec_app(argv: Sequence[str], *, replay: bool) -> App:
    return App(Turns(ExecHarness(argv, replay=replay), replay=True))


def _keep_surrogates(error: UnicodeError) -> tuple[str | bytes, int]:
    """A lone surrogate comes back as it was sent. Other bytes that are not UTF-8 become U+FFFD."""
    assert isinstance(error, UnicodeDecodeError), "only the decoder names this handler"
    try:
        return _pass_surrogates(error)
    except UnicodeDecodeError:
        return codecs.replace_errors(error)


codecs.register_error(_KEEP_SURROGATES, _keep_surrogates)
