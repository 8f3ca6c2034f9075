"""A run's record and journal, as they are read from outside. Nothing here wakes a run or needs a live one."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypedDict, TypeVar

from pidd_serve.errors import UsageError
from pidd_serve.options import StrPath
from pidd_serve.protocol.records import StoredHolder
from pidd_serve.protocol.wire import REQUEST_ID, Json
from pidd_serve.run.copies import Cause, Evidence
from pidd_serve.run.layout import Layout
from pidd_serve.store import outside
from pidd_serve.store.reads import Reads
from pidd_serve.store.rows import Request, RunRow
from pidd_serve.util import clock, system

T = TypeVar("T")


class Holder(TypedDict):
    pid: int
    boot: str
    address: str | None
    alive: bool


class RunRecord(TypedDict):
    """A dict of `run`, `status`, `generation`, `holder`, `wakeAt` and `detail`."""

    run: str
    status: str
    generation: int
    holder: Holder | None
    wakeAt: int | None
    detail: Any


def read_run_status(dir: StrPath) -> RunRecord | None:
    """The run's record, or None if `dir` holds no run."""
    layout = Layout(dir)
    return read_judged(layout, lambda reads, restored: record_of(layout, reads, restored))


def record_of(layout: Layout, reads: Reads, restored: Cause | None) -> RunRecord:
    run, holder = reads.run(), None
    if run.holder:
        # A copy's holder is the original's.
        address, alive = (None, False) if restored else (run.address, outside.is_alive(run.holder))
        holder = Holder(pid=run.holder["pid"], boot=run.holder["boot"], address=address, alive=alive)
    return RunRecord(
        run=run.name or layout.dir.name,
        status=run.status,
        generation=run.generation,
        holder=holder,
        wakeAt=stored_wake_at(reads, restored, attended=bool(holder and holder["alive"])),
        detail=run.detail,
    )


def read_address(dir: StrPath) -> str | None:
    """Where the run was last served: `http://HOST:PORT` or `unix:PATH`. A host may still listen there.

    A copy has none until it is served, or a client that is given its directory would reach the original.
    """
    return read_judged(Layout(dir), lambda reads, restored: None if restored else reads.run().address)


def door_entries(dir: StrPath, request_id: str) -> list[Json]:
    """The `door.*` entries about one request, oldest first."""

    def query(reads: Reads) -> list[Json]:
        request = _find(reads, request_id)
        return reads.entries_of(request) if request else []

    return read_store(Layout(dir), query) or []


def door_took(dir: StrPath, request_id: str) -> str | None:
    """A request's status, or None if it was never taken and may be sent as new."""
    request = read_store(Layout(dir), lambda reads: _find(reads, request_id))
    return request.status if request and request.taken else None


def read_store(layout: Layout, query: Callable[[Reads], T]) -> T | None:
    return outside.read(layout.store, query) if layout.has_run() else None


def read_judged(layout: Layout, query: Callable[[Reads, Cause | None], T]) -> T | None:
    """As `read_store`, and the query is told why the run's next open is a restore, if it is one."""
    if not layout.has_run():
        return None
    evidence = Evidence(layout)
    return outside.read(layout.store, lambda reads: query(reads, evidence.cause(reads)))


def no_run(dir: StrPath) -> UsageError:
    return UsageError(f"There is no run in {dir}. Check the path; `pidd-serve run DIR` makes one.")


def wake_at(run: RunRow, timers: Mapping[str, int], turn: Request | None, *, attended: bool) -> int | None:
    """When the run next needs an instance. It follows from the stored work, so no crash can leave it stale."""
    deadlines: list[int | None] = [*timers.values()]
    if turn and turn.state == "waiting":
        deadlines.append(turn.turn.get("wakeAt"))
    if turn and not attended and (turn.state != "waiting" or turn.notes.get("working")):
        deadlines.append(run.changed_at)
    return min((deadline for deadline in deadlines if deadline is not None), default=None)


def stored_wake_at(reads: Reads, restored: Cause | None, *, attended: bool) -> int | None:
    """A copy with anything ahead of it is due at once. Opened only at a deadline, it would drop that one too."""
    run, timers, turn = reads.run(), reads.timers(), reads.leading_turn()
    if restored and not attended and (turn or timers):
        return min(run.changed_at, clock.now_ms())
    return wake_at(run, timers, turn, attended=attended)


def this_holder() -> StoredHolder:
    me = system.process(os.getpid())
    return {"pid": os.getpid(), "boot": system.boot_id(), "started": me.started if me else None}


def _find(reads: Reads, request_id: str) -> Request | None:
    return reads.request(request_id) if REQUEST_ID.accepts(request_id) else None
