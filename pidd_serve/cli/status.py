"""`pidd-serve status`."""

from __future__ import annotations

import argparse
import asyncio
from collections.abc import Collection, Iterator
from typing import Final

from pidd_serve.cli.flags import add_flags, words
from pidd_serve.cli.main import complain
from pidd_serve.cli.peer_flags import PEER_FLAGS, peer_settings
from pidd_serve.cli.terminal_ui.connect import add_connection_flags, client_options, is_address, reworded
from pidd_serve.cli.terminal_ui.progress import size_text
from pidd_serve.errors import NotFoundError, PiddError, UnauthorizedError, UnavailableError, UsageError
from pidd_serve.host.outside import missing_run, open_failures, run_directories
from pidd_serve.host.peers.membership import Placement
from pidd_serve.limits import MAX_PAGE_RUNS
from pidd_serve.protocol.addresses import split_run
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.wire import Json, as_text
from pidd_serve.run.copies import Cause
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_judged, record_of
from pidd_serve.run.root import Root
from pidd_serve.run.summary import RUN_STATES, held_count, size_bytes, summary
from pidd_serve.store import calls
from pidd_serve.store.reads import Reads
from pidd_serve.util import clock
from pidd_serve.util.terminal import one_line

EXAMPLES: Final = """\
  pidd-serve status runs/*
  pidd-serve status runs/* --state asking,held
  pidd-serve status runs/demo --json
  pidd-serve status data --state asking
  pidd-serve status data --misplaced --peers http://a:8700,http://b:8700 --index 0
  pidd-serve status http://127.0.0.1:8700 --token-file token
"""

_HEADINGS: Final = ("RUN", "STATUS", "GENERATION", "HOLDER", "STATE", "ASKS", "HELD", "SIZE", "NEXT WAKE", "DETAIL")
_MAX_DETAIL_CHARS: Final = 80


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets", metavar="TARGET", nargs="+", help="a run's directory, a host's, or the URL of a host or of its run"
    )
    parser.add_argument(
        "--state", action="append", help=f"show only runs in these states: any of {', '.join(RUN_STATES)}"
    )
    parser.add_argument("--json", action="store_true", help="print one record a line")
    parser.add_argument(
        "--misplaced", action="store_true", help="list only runs that belong to another host, as NAME INDEX URL"
    )
    add_connection_flags(parser)
    add_flags(parser, "the set in which to look for misplaced runs (the one that the host last had)", PEER_FLAGS)


def main(args: argparse.Namespace) -> int:
    wanted, placement = _states(args.state), Placement(*peer_settings(args))
    if args.misplaced:
        return _list_misplaced(args, placement)
    rows: list[tuple[str, ...]] = []
    code = 0
    for found in _records(args, wanted, placement):
        if isinstance(found, PiddError):  # One bad run must not hide the others.
            code = max(code, complain(found))
        elif args.json:
            print(encode(found))
        else:
            rows.append(tuple(map(one_line, _row(found))))
    if rows:
        widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
        for row in (_HEADINGS, *rows):
            print("  ".join(map(str.ljust, row, widths)).rstrip())
    return code


def _list_misplaced(args: argparse.Namespace, placement: Placement) -> int:
    if args.state or not all(target and Root(target).exists() for target in args.targets):
        raise UsageError("--misplaced takes the directories that hosts have served, and no --state.")
    for target in args.targets:
        for name, owner in placement.misplaced(Root(target)).items():
            print(encode({"run": name, "misplaced": owner}) if args.json else f"{name} {owner['index']} {owner['url']}")
    return 0


def _records(args: argparse.Namespace, wanted: Collection[str], placement: Placement) -> Iterator[Json | PiddError]:
    for target in args.targets:
        try:
            if is_address(target):
                yield from asyncio.run(_ask_host(target, args, wanted))
            else:
                yield from _read_directories(run_directories(target), wanted, placement)
        except PiddError as error:
            yield reworded(error) if isinstance(error, UnauthorizedError) else error


def _read_directories(dirs: list[str], wanted: Collection[str], placement: Placement) -> Iterator[Json | PiddError]:
    failures = open_failures(dirs)
    for dir in dirs:
        try:
            record = _read(dir)
            if failure := failures.get(Layout(dir).dir):
                record |= {"state": "broken", "error": UnavailableError.code, "message": failure}
        except PiddError as error:
            yield error
            if isinstance(error, UsageError):
                continue
            record = {"run": Layout(dir).dir.name, "state": "broken", "error": error.code, "message": error.message}
        if owner := placement.elsewhere(dir):
            record |= {"misplaced": owner}
        if record["state"] in wanted:
            yield {**record, "bytes": size_bytes(dir)}


async def _ask_host(target: str, args: argparse.Namespace, wanted: Collection[str]) -> list[Json | PiddError]:
    options = client_options(args)
    from pidd_serve.client import HostClient
    from pidd_serve.client.host import IncompleteListError
    from pidd_serve.client.target import parse_target

    address, name = split_run(str(parse_target(target)))
    runs: list[Json] = []
    lacking: list[PiddError] = []
    async with HostClient(address, **options) as host:
        if name is not None:
            runs = [await host.info(name)]
        else:
            states = [None] if set(wanted) == set(RUN_STATES) else wanted
            for state in states:
                try:
                    async for run in host.iter_runs(state=state, page_size=MAX_PAGE_RUNS):
                        runs.append(run)
                except NotFoundError:
                    raise UsageError(f"{address} is not a host. For a run that has none, give its directory.") from None
                except IncompleteListError as error:
                    lacking = [error]
    by_name = {run["name"]: run for run in runs}  # A run may change its state between two lists.
    return [*({"run": name, **run} for name, run in sorted(by_name.items()) if run["state"] in wanted), *lacking]


def _states(given: list[str] | None) -> Collection[str]:
    names = words(" ".join(given or RUN_STATES).lower())
    if not names or not set(names) <= set(RUN_STATES):
        raise UsageError(f"--state must be some of {', '.join(RUN_STATES)}, not {','.join(given or ())!r}.")
    return names


def _read(dir: str) -> Json:
    layout = Layout(dir)

    def look(reads: Reads, cause: Cause | None) -> Json:
        record = {**record_of(layout, reads, cause), **summary(reads, restored=bool(cause))}
        record["heldCount"] = held_count(reads, restored=bool(cause))
        if waits := (turn := reads.leading_turn()) and calls.shown(reads, turn):
            record["calls"] = waits
        return {**record, "restored": cause} if cause else record

    if (record := read_judged(layout, look)) is None:
        raise missing_run(dir)
    return record


def _row(record: Json) -> tuple[str, ...]:
    holder, wake_at = record.get("holder"), record.get("wakeAt")
    process = "-"
    if record.get("live"):
        process = "live"
    elif holder:
        process = f"pid {holder['pid']} " + (f"alive {holder['address'] or ''}".strip() if holder["alive"] else "dead")
    detail = _detail(record)
    detail = detail if len(detail) <= _MAX_DETAIL_CHARS else detail[:_MAX_DETAIL_CHARS] + "..."
    if "restored" in record:
        detail = f"a copy: opens as restored  {detail}"
    if owner := record.get("misplaced"):
        detail = f"misplaced: belongs to host {owner['index']}, {owner['url']}  {detail}"
    return (
        record["run"],
        record.get("status", "-"),
        str(record.get("generation", "-")),
        process,
        record["state"],
        _count(record.get("asks")),
        _count(record.get("heldCount", record.get("held"))),
        size_text(record["bytes"] or 0),
        "-" if wake_at is None else f"{clock.format_ms(wake_at)} ({_from_now(wake_at)})",
        detail,
    )


def _detail(record: Json) -> str:
    """What the app said of the run, or else what a person should see to first."""
    if record.get("detail") is not None:
        return as_text(record["detail"])
    if "live" in record:  # A host's list has only counts.
        return str(record.get("message", ""))
    if record.get("held"):
        return f"{record['held'][-1]['requestId']}: {record['held'][-1].get('reason', 'held')}"
    if record.get("asks"):
        return f"{record['asks'][0]['id']}: {as_text(record['asks'][0]['question'])}"
    if record.get("calls"):
        call = record["calls"][0]
        return f"waits for {call['run']}" + (f", which is held: {call['held']['reason']}" if "held" in call else "")
    return f"{record['error']}: {record['message']}" if "error" in record else ""


def _count(items: list[Json] | int | None) -> str:
    return "-" if items is None else str(items if isinstance(items, int) else len(items))


def _from_now(at_ms: int) -> str:
    seconds = (at_ms - clock.now_ms()) / 1000
    return f"in {clock.format_span(round(seconds))}" if seconds > 0 else "due"
