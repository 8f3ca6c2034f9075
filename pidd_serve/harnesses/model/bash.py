"""The tool `bash`."""

from __future__ import annotations

import asyncio
import codecs
import shutil
from collections.abc import Sequence
from typing import Final

from pidd_serve.access.secrets import MASK
from pidd_serve.errors import UsageError
from pidd_serve.harnesses.child import Child, unless_stopped
from pidd_serve.harnesses.model.limits import BASH_TIMEOUT_S, MAX_CALL_S, MAX_OUTPUT_CHARS
from pidd_serve.harnesses.model.text import with_gap
from pidd_serve.harnesses.model.tools import ToolCall, ToolError, ToolSpec, built_in, every_call
from pidd_serve.harnesses.surrogates import well_formed

# The whole command is read before any of it runs, so that a program which reads its stdin cannot eat the rest.
_FROM_STDIN: Final = "IFS= read -r -d '' pidd_command; eval \"$pidd_command\" </dev/null"


def bash_tool(variables: Sequence[str]) -> ToolSpec:
    """`variables` are those that commands get beyond the basic ones."""
    bash = shutil.which("bash")
    if bash is None:
        raise UsageError("The bash tool needs the program bash, which is not on PATH. Install it.")

    async def run(call: ToolCall) -> str:
        return await unless_stopped(call.t, _run(call, bash, variables))

    return built_in(
        "bash",
        "Run a command in a new shell, in the working directory, with no terminal and no input. Whatever it leaves "
        f"running is then killed. A secret in its output is shown as {MASK}: never write that to a file.",
        "effect",
        run,
        {"command": "The command."},
        {"timeout": ("integer", f"Seconds to allow: {BASH_TIMEOUT_S} by default, {MAX_CALL_S} at most.")},
    )._replace(guarded=every_call)


async def _run(call: ToolCall, bash: str, variables: Sequence[str]) -> str:
    command, asked = well_formed(call.arguments["command"]), call.arguments.get("timeout") or 0
    if "\0" in command:
        raise ToolError("A command cannot hold a NUL character.")
    seconds = min(asked, MAX_CALL_S) if asked > 0 else BASH_TIMEOUT_S
    environment = {"TMPDIR": str(call.t.run.tmp), **call.secrets.tool_environment(variables)}
    output = _Output(call)
    argv = [bash, "-c", _FROM_STDIN, "bash"]
    async with Child(call.t, argv, environment, call.secrets, kind="bash", merge_stderr=True) as child:
        child.send(command.encode(), last=True)
        try:
            async with asyncio.timeout(seconds):
                while data := await child.read():
                    output.add(data)
                code = await child.wait()
        except TimeoutError:
            raise ToolError(f"{output.text()}\n[The command was killed at its time limit of {seconds} s.]") from None
    text = output.text()
    if hint := child.sandbox_hint(text):
        text += f"\n[{hint}]"
    if code:
        raise ToolError(f"{text}\n[The command {child.epitaph()}]".lstrip("\n"))
    return text


class _Output:
    """Keeps the start and the end of any amount of output, and shows clients the start as it comes."""

    def __init__(self, call: ToolCall) -> None:
        self._call, self._mask = call, call.secrets.stream()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._head, self._tail, self._chars = "", "", 0

    def add(self, data: bytes) -> None:
        self._keep(self._mask.feed(self._decoder.decode(data)))
        self._call.t.alive()

    def text(self) -> str:
        self._keep(self._mask.feed(self._decoder.decode(b"", final=True)) + self._mask.end())
        return with_gap(self._head, self._chars - len(self._head) - len(self._tail), self._tail)

    def _keep(self, text: str) -> None:
        self._chars += len(text)
        room = MAX_OUTPUT_CHARS // 2 - len(self._head)
        if shown := text[:room]:
            self._head += shown
            self._call.emit("update", delta=shown)
        self._tail = (self._tail + text[room:])[-(MAX_OUTPUT_CHARS // 2) :]
