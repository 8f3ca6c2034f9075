"""What the sandbox adds to a command."""

import contextlib
import itertools
import statistics
from pathlib import Path

from bench.report import interleaved, number, row, summary, table, timed_ms
from bench.servers import Server, scratch

COMMANDS = 50
# A confined child's changes to modes and times are made for it by the instance.
FILES = 1000
SCRIPTS = {"a command": "true", f"a command that touches {FILES:,} files": f"touch $(seq {FILES})"}


def run(rounds):
    table("The sandbox", "--exec sh", "off, ms", "on, ms", "added, ms")
    numbers = itertools.count()
    with scratch() as root, contextlib.ExitStack() as stack:
        token = Path(root, "token")
        token.touch(0o600)
        token.write_text("bench")
        doors = {}
        for mode in ("off", "on"):
            flags = ("--exec", "sh", "--sandbox", mode, "--token-file", token)
            server = stack.enter_context(Server("turns", f"{root}/{mode}", *flags))
            doors[mode] = stack.enter_context(server.connect())
            doors[mode].headers = "Authorization: Bearer bench\r\n"
            doors[mode].call("/status")

        def compare(title, script, times):
            def measure(door):
                return lambda: timed_ms(door.turn, f"r{next(numbers)}", script)

            off, on = interleaved(times, {mode: measure(door) for mode, door in doors.items()}).values()
            row(title, summary(off), summary(on), number(statistics.median(on) - statistics.median(off)))

        compare("an instance's first command, which builds the rules", "true", 1)
        for (title, script), times in zip(SCRIPTS.items(), (COMMANDS * rounds, rounds), strict=True):
            compare(title, script, times)
