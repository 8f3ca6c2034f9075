"""`pidd-serve answer`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any, Final

from pidd_serve.cli.terminal_ui.connect import add_target, connect, run_with
from pidd_serve.errors import BadRequestError
from pidd_serve.protocol.codec import canonical, decode_body, encode
from pidd_serve.protocol.wire import Json
from pidd_serve.util.terminal import one_line

if TYPE_CHECKING:
    from pidd_serve.client import DoorClient

EXAMPLES: Final = """\
  pidd-serve answer runs/demo ask-7-1f0c33a2b9d4 true
  pidd-serve answer data/runs/ada ask-9-c41d07e6a5b2 "The blue one"
  pidd-serve answer runs/demo ask-12-90ab5c1e77f3 '{"amount": 5}'

`pidd-serve log` shows each ask with its id. The same answer may be sent again.
"""


def configure(parser: argparse.ArgumentParser) -> None:
    add_target(parser)
    parser.add_argument("id", metavar="ID", help="the ask's id")
    parser.add_argument("value", metavar="VALUE", help="the answer: JSON if it parses as that, or else text")
    parser.add_argument("--text", action="store_true", help="take VALUE as text, even if it is JSON")
    parser.add_argument("--json", action="store_true", help="print the door's reply, as one line")


def main(args: argparse.Namespace) -> int:
    reply = run_with(connect(args), lambda door: _answer(door, args))
    print(encode(reply) if args.json else one_line(f"{reply['id']} is answered: {encode(reply['answer'])}"))
    return 0


async def _answer(door: DoorClient, args: argparse.Namespace) -> Json:
    value = args.value if args.text else _parsed(args.value)
    if value != args.value:
        # A choice may be a text that looks like JSON, such as "2024".
        asks = (await door.status())["asks"]
        choices = [canonical(choice) for ask in asks if ask["id"] == args.id for choice in ask.get("choices", ())]
        if canonical(args.value) in choices and canonical(value) not in choices:
            value = args.value
    return await door.answer(args.id, value)


def _parsed(text: str) -> Any:
    try:
        return decode_body(text.encode(errors="surrogateescape"))
    except BadRequestError:
        return text
