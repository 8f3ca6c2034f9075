"""`GET /metrics`, in Prometheus's text format. Counters start at zero in each instance."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Final

from starlette.responses import Response

from pidd_serve.http.call import Call
from pidd_serve.http.door_call import DoorCall
from pidd_serve.protocol.states import END_STATES, OPEN_STATES
from pidd_serve.store.counters import Histogram
from pidd_serve.store.reads import Reads
from pidd_serve.util.version import __version__

_CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
# These series are there before their first event, or `increase()` would miss that event.
_STATUSES: Final = ("ACCEPTED", "ADMITTED", "REJECTED_BUSY", "REJECTED_WAITING", "FAILED", "UNKNOWN")
_STATES: Final = (*sorted(OPEN_STATES), *END_STATES)
_LANES: Final = ("server_restart", "transient_failure")


async def serve(call: DoorCall) -> None:
    status, context = await call.instance.status(), call.instance.context
    counters = context.store.counters
    about = labelled(run=status["run"], harness=status["harness"], version=__version__)
    families = [
        family("info", "gauge", "The run, its harness and the release that serves it.", [(about, 1)]),
        gauge("generation", "How many times the run has been opened, by wakes and restarts.", status["generation"]),
        gauge("busy", "1 while a turn is queued, running or waiting.", int(status["busy"]["kind"] == "busy")),
        gauge("queue_depth", "Turns that are queued.", status["queued"]),
        gauge("open_asks", "Asks that wait for an answer.", len(status["asks"])),
        gauge(
            "held_turns", "Turns that are held until a person resumes them.", await call.instance.view(Reads.held_count)
        ),
        gauge("streams", "Open event streams.", len(context.feed.readers)),
        gauge("journal_entries", "Entries written to the journal, pruned or not.", context.store.last_id),
        *work_families(counters.submits, counters.turns, counters.retries),
        family("commit_seconds", "histogram", "The time that a commit takes.", _buckets(counters.commit_seconds)),
        family("commit_batch_size", "histogram", "Jobs that share one commit.", _buckets(counters.batch_size)),
    ]
    await reply_with(call, families)


def work_families(submits: Mapping[str, int], turns: Mapping[str, int], retries: Mapping[str, int]) -> list[str]:
    by_status = counted("status", submits, _STATUSES)
    return [
        family("submits_total", "counter", "Submits, by their status or else their error code.", by_status),
        family("turns_total", "counter", "Times that turns entered a state.", counted("state", turns, _STATES)),
        family("turn_restarts_total", "counter", "Turns set to run again.", counted("lane", retries, _LANES)),
    ]


async def reply_with(call: Call, families: list[str]) -> None:
    await call.respond(Response("".join(families).encode(errors="replace"), media_type=_CONTENT_TYPE))


def family(name: str, type_: str, help: str, samples: Iterable[tuple[str, float]]) -> str:
    """Each sample is what follows the name, and the value."""
    lines = "".join(f"pidd_{name}{suffix} {value}\n" for suffix, value in samples)
    return f"# HELP pidd_{name} {help}\n# TYPE pidd_{name} {type_}\n{lines}"


def gauge(name: str, help: str, value: int) -> str:
    return family(name, "gauge", help, [("", value)])


def counted(label: str, counts: Mapping[str, int], always: Iterable[str]) -> list[tuple[str, float]]:
    return [(labelled(**{label: key}), count) for key, count in {**dict.fromkeys(always, 0), **counts}.items()]


def _buckets(histogram: Histogram) -> Iterator[tuple[str, float]]:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    for bound, count in zip(bounds, accumulate(histogram.counts), strict=True):
        yield "_bucket" + labelled(le=bound), count
    yield "_sum", histogram.total
    yield "_count", sum(histogram.counts)


def labelled(**labels: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    return "{" + ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items()) + "}"
