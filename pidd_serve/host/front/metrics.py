"""The host's `GET /metrics`. Its counters start at zero when the host does, and outlast every instance."""

from __future__ import annotations

import contextlib
from typing import Final

from pidd_serve.errors import UnavailableError
from pidd_serve.host.fleet import Fleet
from pidd_serve.host.listing import Listing
from pidd_serve.http.call import Call
from pidd_serve.http.metrics import counted, family, gauge, labelled, reply_with, work_families
from pidd_serve.run.summary import RUN_STATES
from pidd_serve.util.tasks import finish_within
from pidd_serve.util.version import __version__

# An instance whose event loop is blocked is counted at a later scrape.
_REPORT_WAIT_S: Final = 1.0


async def serve(call: Call, fleet: Fleet, listing: Listing) -> None:
    with contextlib.suppress(UnavailableError):  # A full disk is when the numbers are needed most.
        await listing.catch_up()
    await finish_within(_REPORT_WAIT_S, [launch.report() for _, launch in fleet.instances()])
    index, of = fleet.catalog.index, fleet.totals.of
    asks, held = index.totals()
    wakes = counted("cause", of("wakes"), ("request", "deadline"))
    failures = counted("error", of("failures"), ("PROCESS_LOST", "APP_FAILED", "FENCED"))
    families = [
        family("host_info", "gauge", "The release that serves.", [(labelled(version=__version__), 1)]),
        family("runs", "gauge", "Runs, by state.", counted("state", index.counts(), RUN_STATES)),
        gauge("live_instances", "Runs that have an instance.", fleet.room.taken),
        gauge("max_live_instances", "The most that may have one.", fleet.room.size),
        gauge("waiting_wakes", "Runs that wait for room for an instance.", fleet.room.waiting),
        gauge("open_asks", "Asks that wait for an answer.", asks),
        gauge("held_turns", "Turns that are held until a person resumes them.", held),
        gauge("streams", "Open event streams.", fleet.streams()),
        family("wakes_total", "counter", "Instances started, by what called for them.", wakes),
        family("instance_failures_total", "counter", "Instances that could not open, or that died.", failures),
        family("deploys_total", "counter", "Deploys.", counted("result", of("deploys"), ("done", "failed"))),
        *work_families(of("submits"), of("turns"), of("retries")),
    ]
    await reply_with(call, families)
