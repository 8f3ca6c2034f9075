"""`pidd-serve chat`. At a prompt it holds no stream open, so the run can park while the person thinks."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import io
import sys
import termios
from typing import TYPE_CHECKING, Any, Final

from pidd_serve.cli.terminal_ui import status_text
from pidd_serve.cli.terminal_ui.connect import add_target, connect, reworded
from pidd_serve.cli.terminal_ui.screen import Screen
from pidd_serve.cli.terminal_ui.turn_printer import TurnPrinter
from pidd_serve.errors import (
    BadRequestError,
    ConflictError,
    NotFoundError,
    PiddError,
    UnauthorizedError,
    UnavailableError,
    UsageError,
)
from pidd_serve.protocol.addresses import split_run
from pidd_serve.protocol.codec import decode_body
from pidd_serve.protocol.wire import Json, as_text, text_of
from pidd_serve.util.terminal import one_line

if TYPE_CHECKING:
    from pidd_serve.client import DoorClient, TurnStream

_HELP: Final = """\
Ctrl-C aborts the turn. Ctrl-D leaves, and lets it run on. End a line with \\ to go on in the next.
  /resume [ID]   queue a held or failed turn again
  /retry         go back to a turn after a lost connection; it does not run twice
  /json VALUE    answer a question with JSON instead of text
  /quit          leave"""

EXAMPLES: Final = f"""\
  pidd-serve chat runs/demo
  pidd-serve chat https://agents.example.com/demo --token-file token

{_HELP}
"""

# Enough to recall the last few turns, each of which is about seven entries.
_HISTORY_ENTRIES: Final = 30
_YES_NO: Final = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)


def main(args: argparse.Namespace) -> int:
    if not isinstance(sys.stdin, io.TextIOWrapper):
        raise UsageError("Standard input is closed. Run chat in a terminal, or pipe lines into it.")
    sys.stdin.reconfigure(errors="replace")
    screen = Screen(sys.stdout)
    client = connect(args, lambda error: screen.status("reconnecting"))
    with asyncio.Runner() as runner:
        try:
            _Chat(client, screen, runner).run()
        except UnauthorizedError as error:
            raise reworded(error) from None
        except EOFError:
            pass
        finally:
            screen.keep()
            runner.run(client.aclose())
    return 0


class _Chat:
    """Prompts block, since readline needs the terminal and its signals. The event loop runs between them."""

    def __init__(self, client: DoorClient, screen: Screen, runner: asyncio.Runner) -> None:
        self._client, self._screen, self._call = client, screen, runner.run
        self._interactive = sys.stdin.isatty()
        self._last: tuple[TurnStream, TurnPrinter] | None = None

    def run(self) -> None:
        """Talk until the input ends, which raises `EOFError`."""
        self._screen.status("connecting")
        status = self._status()
        if self._interactive:
            _enable_line_editing()
        if self._interactive and not status:
            self._screen.line("Your first message creates this run. /help lists the keys and commands.")
        elif self._interactive:
            harness = f" ({status['harness']})" if "harness" in status else ""  # A chat token is not told.
            self._screen.line(one_line(f"{status['run']}{harness}. /help lists the keys and commands."))
            self._show_history()
        joining = self._interactive and "turn" in status
        while True:
            try:
                if joining:
                    self._run_turn(self._client.follow(status["turn"]["requestId"]))
                else:
                    self._handle_line(self._read("> "))
            except KeyboardInterrupt:
                if not self._interactive:
                    raise
                self._screen.line("Ctrl-D leaves.")
            except PiddError as error:
                if not self._interactive or isinstance(error, UnauthorizedError):
                    raise
                hint = " /retry goes back to the turn." if isinstance(error, UnavailableError) else ""
                self._screen.line(one_line(error.message) + hint, dim=False)
            joining = False

    def _status(self) -> Json:
        """Empty for a run that its host has yet to create."""
        try:
            return self._call(self._client.status())
        except NotFoundError:
            if split_run(self._client.address)[1] is None:
                raise
            return {}

    def _show_history(self) -> None:
        view = TurnPrinter(self._screen)
        for entry in self._call(self._client.entries(limit=_HISTORY_ENTRIES)):
            if entry["kind"] == "pi.user":
                self._screen.line(f"> {text_of(entry['model'][0]['content'])}")
            elif "model" in entry:
                view.message(entry)

    def _handle_line(self, line: str) -> None:
        match line.split():
            case []:
                pass
            case ["/quit" | "/exit"]:
                raise EOFError
            case ["/help"]:
                self._screen.line(_HELP)
            case ["/resume", request_id]:
                self._resume(request_id)
            case ["/resume"] if self._last:
                self._resume(self._last[0].request_id)
            case ["/retry"] if self._last and not self._last[0].reply:
                self._run_turn(*self._last)
            case ["/resume" | "/retry" as command]:
                self._screen.line(f"There is no turn to {command[1:]}.")
            case _:
                self._run_turn(self._client.stream(line))

    def _resume(self, request_id: str) -> None:
        self._call(self._client.resume(request_id))
        self._run_turn(self._client.follow(request_id))

    def _run_turn(self, turn: TurnStream, view: TurnPrinter | None = None) -> None:
        view = view or TurnPrinter(self._screen)
        self._last = turn, view
        try:
            while ask := self._call(self._watch(turn, view)):
                self._answer(ask)
        except KeyboardInterrupt:
            self._screen.keep()
            self._screen.status("aborting")
            aborted = self._call(self._abort(turn.request_id))["result"] == "aborted"
            self._screen.line("The turn is aborted." if aborted else "There was nothing to abort.")
            return
        view.finish(turn.reply)
        if (state := turn.reply["turn"]["state"]) != "done":
            hint = "" if state == "aborted" else " /resume tries it again."
            self._screen.line(one_line(status_text.ending(turn.reply)) + hint, dim=False)

    async def _watch(self, turn: TurnStream, view: TurnPrinter) -> Json | None:
        """Show the turn until its end, or until an ask, which is returned."""
        self._screen.status(view.status)
        async with contextlib.aclosing(aiter(turn)) as events:
            async for event in events:
                for ask in event["asks"] if event["type"] == "asks" else ():
                    # A script's next line was not written as an answer to somebody else's question.
                    if self._interactive or ask["requestId"] == turn.request_id:
                        return dict(ask)
                view.show(event)
        return None

    async def _abort(self, request_id: str) -> Json:
        try:
            return await self._client.abort(request_id)
        except ConflictError:  # A plain hook can only abort whatever it is doing.
            return await self._client.abort()

    def _answer(self, ask: Json) -> None:
        if self._interactive:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
        self._screen.line(f"[ask] {as_text(ask['question'])}", dim=False)
        choices = ask.get("choices")
        offered = [{"true": "yes", "false": "no"}.get(as_text(each), as_text(each)) for each in choices or ()]
        while True:
            line = self._read(one_line(f"answer ({'/'.join(offered)})> ") if choices else "answer> ").strip()
            if line in ("/quit", "/exit"):
                raise EOFError
            try:
                if line:
                    self._call(self._client.answer(ask["id"], _answer_from(line, choices or [])))
                    return
            except BadRequestError as error:
                self._screen.line(one_line(error.message), dim=False)
            except ConflictError as error:
                self._screen.line(one_line(error.message), dim=False)
                return

    def _read(self, prompt: str) -> str:
        self._screen.fresh_line()
        try:
            line = input(prompt if self._interactive else "").removeprefix("\ufeff").removesuffix("\r")
        except (KeyboardInterrupt, EOFError):
            if self._interactive:
                print()
            raise
        return f"{line[:-1]}\n{self._read('  ')}" if line.endswith("\\") else line


def _answer_from(line: str, choices: list[Any]) -> Any:
    if line.startswith("/json "):
        return decode_body(line.removeprefix("/json ").encode())
    for matches in (
        lambda choice: as_text(choice) == line,
        lambda choice: as_text(choice).casefold() == line.casefold(),
        lambda choice: isinstance(choice, bool) and choice == _YES_NO.get(line.casefold()),
    ):
        for choice in filter(matches, choices):
            return choice
    return line


def _enable_line_editing() -> None:
    with contextlib.suppress(ImportError):  # Some builds of Python lack it, and the terminal's own editing remains.
        import readline

        # Or each line of a paste would be a turn.
        readline.parse_and_bind("set enable-bracketed-paste on")
