"""`pidd-serve send`."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import signal
import sys
from typing import TYPE_CHECKING, Final

from pidd_serve.cli.terminal_ui import status_text
from pidd_serve.cli.terminal_ui.connect import add_target, commands_for, connect, reworded
from pidd_serve.cli.terminal_ui.screen import Screen
from pidd_serve.cli.terminal_ui.uploads import upload_all, upload_path
from pidd_serve.errors import PiddError, UnauthorizedError, UnavailableError, UsageError
from pidd_serve.protocol.attachments import file_block
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import WHEN_BUSY, Json, as_text, blocks_of
from pidd_serve.util.terminal import one_line

if TYPE_CHECKING:
    from pidd_serve.client import DoorClient

EXAMPLES: Final = """\
  pidd-serve send runs/demo "What changed today?"
  pidd-serve send data/runs/ada "Hello"       # under a host, which creates the run if need be
  pidd-serve send runs/demo "What is in this?" --attach photo.jpg
  git diff | pidd-serve send http://127.0.0.1:8700 - > review.md
  pidd-serve send unix:demo.sock "Pay invoice 7" --request-id invoice-7 --json

It exits 0 only if the turn is done. The same --request-id never runs twice: it gives the first turn's answer.
"""

# A turn that ends sooner than this costs one request. A longer one is watched too, for its asks.
_WATCH_AFTER_S: Final = 0.5


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("text", metavar="TEXT", help="the input, or - to read it from standard input")
    parser.add_argument("--request-id", metavar="ID", help="the turn's id (a random one)")
    parser.add_argument(
        "--attach", metavar="FILE", action="append", default=[], help="upload this file and attach it; repeatable"
    )
    parser.add_argument("--when-busy", choices=WHEN_BUSY, help="what to do if a turn is running (followUp)")
    parser.add_argument("--json", action="store_true", help="print the door's reply, as one line")
    parser.add_argument(
        "--stream",
        action=argparse.BooleanOptionalAction,
        help="print the draft as it comes, and then the final text if that differs (only on a terminal)",
    )


def main(args: argparse.Namespace) -> int:
    screen = Screen(sys.stdout, raw=True)
    client = connect(args, lambda error: None if args.json else screen.status("reconnecting"))
    sending = _Sending(client, args, screen)
    try:
        reply = asyncio.run(sending.run())
    except KeyboardInterrupt:
        sending.tell(f"Stopped waiting, but the turn goes on. {sending.how_to_retry}")
        return 128 + signal.SIGINT
    except UnauthorizedError as error:
        raise reworded(error) from None
    except UnavailableError as error:
        raise (UnavailableError(f"{error.message} {sending.how_to_retry}") if client.reached else error) from None
    finally:
        screen.status(None)
    state = reply["turn"]["state"]
    if args.json:
        print(encode(reply))
    elif state == "done":
        screen.finish_as(status_text.answer(reply))
        for path in reply.get("answer", {}).get("files", ()):
            print(f"pidd-serve: {one_line(f'The answer attaches work/{path}')}", file=sys.stderr)
    if state != "done":
        resume = commands_for(args).resume(reply["requestId"])
        sending.tell(status_text.ending(reply) + ("" if state == "aborted" else f" To resume it: {resume}"))
    return 0 if state == "done" else 1


class _Sending:
    def __init__(self, client: DoorClient, args: argparse.Namespace, screen: Screen) -> None:
        self._client, self._screen, self._commands = client, screen, commands_for(args)
        # A file or a pipe gets only the final text, since a draft that proves wrong cannot be taken back from it.
        self._streams = not args.json and (sys.stdout.isatty() if args.stream is None else args.stream)
        text = _read_stdin() if args.text == "-" else args.text
        self._files = {upload_path(file): file for file in args.attach}
        content = [*(blocks_of(text) if text else ()), *map(file_block, self._files)] if self._files else text
        self._turn = client.stream(content, args.request_id, when_busy=args.when_busy)
        self._told: set[str] = set()
        self.how_to_retry = f"With --request-id {self._turn.request_id} the same text is safe to send again."

    async def run(self) -> Json:
        async with self._client:
            await upload_all(self._client, self._files)
            if not self._streams:
                return await self._wait_quietly()
            self._screen.status("sending")
            try:
                await self._watch()
            except BaseException:
                self._screen.keep()
                raise
            return self._turn.reply

    def tell(self, text: str) -> None:
        if self._screen.can_redraw:
            self._screen.retract()
        elif self._turn.reply:
            self._screen.keep()
        print(f"pidd-serve: {one_line(text)}", file=sys.stderr)

    async def _wait_quietly(self) -> Json:
        async def watch_later() -> None:
            await asyncio.sleep(_WATCH_AFTER_S)
            with contextlib.suppress(PiddError):  # The submit meets the same error, and reports it.
                await self._watch()

        watching = asyncio.create_task(watch_later())
        try:
            return await self._turn.wait()
        finally:
            watching.cancel()
            await asyncio.wait([watching])

    async def _watch(self) -> None:
        screen = self._screen
        async with contextlib.aclosing(aiter(self._turn)) as events:
            superseded = False  # The draft's message has ended, so more text means that it was not the answer.
            async for event in events:
                if event["type"] == "asks":
                    self._tell_asks(event["asks"])
                elif not self._streams:
                    continue
                elif event["type"] == "message_update":
                    if superseded:
                        screen.retract()
                    superseded = False
                    screen.add("".join(each["delta"] for each in event["changes"] if each["type"] == "text_delta"))
                elif event["type"] == "message_end" and event["entry"]["kind"] == "pi.assistant":
                    superseded = True
                elif status := status_text.status_for(event):
                    screen.status(status)

    def _tell_asks(self, asks: list[Json]) -> None:
        for ask in asks:
            if ask["id"] not in self._told:
                self._told.add(ask["id"])
                command = self._commands.answer(ask)
                self.tell(f"The run asks: {as_text(ask['question'])} Answer in `pidd-serve chat`, or: {command}")


def _read_stdin() -> str:
    if sys.stdin is None:
        raise UsageError("Standard input is closed. Pipe the text in, or give it as an argument.")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"Standard input is not UTF-8 (at byte {error.start}). Convert it, with iconv say.") from None
