"""`GET /metrics`, in Prometheus's text format. Counters start at zero in each instance."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Final

from starlette.responses import Response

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
    about = _labels(run=status["run"], harness=status["harness"], version=__version__)
    submits = _counts("status", counters.submits, _STATUSES)
    families = [
        _family("info", "gauge", "The run, its harness and the release that serves it.", [(about, 1)]),
        _gauge("generation", "How many times the run has been opened, by wakes and restarts.", status["generation"]),
        _gauge("busy", "1 while a turn is queued, running or waiting.", int(status["busy"]["kind"] == "busy")),
        _gauge("queue_depth", "Turns that are queued.", status["queued"]),
        _gauge("open_asks", "Asks that wait for an answer.", len(status["asks"])),
        _gauge(
            "held_turns", "Turns that are held until a person resumes them.", await call.instance.view(Reads.held_count)
        ),
        _gauge("streams", "Open event streams.", len(context.feed.readers)),
        _gauge("journal_entries", "Entries in the journal.", context.store.last_id),
        _family("submits_total", "counter", "Submits, by their status or else their error code.", submits),
        _family(
            "turns_total", "counter", "Times that turns entered a state.", _counts("state", counters.turns, _STATES)
        ),
        _family("turn_restarts_total", "counter", "Turns set to run again.", _counts("lane", counters.retries, _LANES)),
        _family("commit_seconds", "histogram", "The time that a commit takes.", _buckets(counters.commit_seconds)),
        _family("commit_batch_size", "histogram", "Jobs that share one commit.", _buckets(counters.batch_size)),
    ]
    await call.respond(Response("".join(families).encode(errors="replace"), media_type=_CONTENT_TYPE))


def _family(name: str, type_: str, help: str, samples: Iterable[tuple[str, float]]) -> str:
    """Each sample is what follows the name, and the value."""
    lines = "".join(f"pidd_{name}{suffix} {value}\n" for suffix, value in samples)
    return f"# HELP pidd_{name} {help}\n# TYPE pidd_{name} {type_}\n{lines}"


def _gauge(name: str, help: str, value: int) -> str:
    return _family(name, "gauge", help, [("", value)])


def _counts(label: str, counts: Mapping[str, int], always: Iterable[str]) -> list[tuple[str, float]]:
    return [(_labels(**{label: key}), count) for key, count in {**dict.fromkeys(always, 0), **counts}.items()]


def _buckets(histogram: Histogram) -> Iterator[tuple[str, float]]:
    bounds = [*(str(float(bound)) for bound in histogram.bounds), "+Inf"]
    for bound, count in zip(bounds, accumulate(histogram.counts), strict=True):
        yield "_bucket" + _labels(le=bound), count
    yield "_sum", histogram.total
    yield "_count", sum(histogram.counts)


def _labels(**labels: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    return "{" + ",".join(f'{name}="{value.translate(escapes)}"' for name, value in labels.items()) + "}"
