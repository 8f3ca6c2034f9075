"""What a schedule is, and when it ticks. No I/O but the system's time zones."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta, tzinfo
from typing import Any, Final

from pidd_serve.errors import BadRequestError, BadValueError, TooLargeError, UsageError
from pidd_serve.limits import KIB, MAX_SCHEDULE_BYTES, MAX_SCHEDULES, MIN_SCHEDULE_EVERY_S
from pidd_serve.options import is_seconds
from pidd_serve.protocol import wire
from pidd_serve.protocol.attachments import checked_path, files_of
from pidd_serve.protocol.codec import encode
from pidd_serve.protocol.values import jsonable
from pidd_serve.protocol.wire import Json, Shape, Type
from pidd_serve.util.clock import LATEST_MS, now_ms

_ID_PATTERN: Final = "[A-Za-z0-9][A-Za-z0-9._@-]{0,127}"
ID: Final = Type(
    lambda value: isinstance(value, str) and re.fullmatch(_ID_PATTERN, value),
    "1 to 128 of A-Z a-z 0-9 . _ @ -, starting with a letter or a digit",
    {"type": "string", "pattern": f"^{_ID_PATTERN}$"},
)
_EVERY: Final = Type(
    lambda value: is_seconds(value) and MIN_SCHEDULE_EVERY_S <= value < LATEST_MS / 1000,
    f"a number of seconds from {MIN_SCHEDULE_EVERY_S:g} to {LATEST_MS // 1000:,}",
    {"type": "number", "minimum": MIN_SCHEDULE_EVERY_S},
)
BODY: Final = Shape(
    {"content": wire.CONTENT, "data": wire.ANY, "cron": wire.STRING, "tz": wire.STRING, "every": _EVERY},
    required=("content",),
)
TIMING: Final = ("cron", "tz", "every")

_NICKNAMES: Final = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def checked_id(id: str) -> str:
    if not ID.accepts(id):
        raise BadRequestError(f"A schedule's id must be {ID.expected}, not {id!r:.200}.")
    return id


def checked(body: object) -> Json:
    """A schedule as it is stored: a cron text always has its zone, and no field is null."""
    schedule = {name: value for name, value in BODY.check(body).items() if value is not None}
    if ("cron" in schedule) == ("every" in schedule):
        raise BadRequestError("A schedule needs either cron, such as '0 9 * * 1-5', or every, in seconds. Give one.")
    if "cron" in schedule:
        schedule.setdefault("tz", "UTC")
    elif "tz" in schedule:
        raise BadRequestError("tz goes with cron. A schedule with every counts plain seconds, in any zone.")
    if len(encode(schedule)) > MAX_SCHEDULE_BYTES:
        raise TooLargeError(f"A schedule may hold {MAX_SCHEDULE_BYTES // KIB} KiB. Keep more in a file under work/.")
    for path in files_of(schedule["content"]):
        checked_path(path)
    next_tick(schedule, now_ms())
    return schedule


def declared(given: Mapping[str, Mapping[str, Any]] | Iterable[Mapping[str, Any]]) -> dict[str, Json]:
    """Check what `App(schedules=...)` was given: bodies by their ids, or a list of bodies that each have an `id`."""
    try:
        if isinstance(given, Mapping):
            bodies = [(id, dict(body)) for id, body in given.items()]
        else:
            bodies = [(body.pop("id"), body) for body in map(dict, given)]
    except (TypeError, ValueError, KeyError):
        raise UsageError("App: write schedules={'daily': {'content': 'Report.', 'cron': '0 9 * * *'}}.") from None
    schedules: dict[str, Json] = {}
    for id, body in bodies:
        try:
            schedules[checked_id(id)] = checked(jsonable(body, "It"))
        except (BadRequestError, BadValueError, TooLargeError) as error:
            raise UsageError(f"App: the schedule {id!r} is not valid. {error.message}") from None
    if not len(bodies) == len(schedules) <= MAX_SCHEDULES:
        raise UsageError(f"App: there may be up to {MAX_SCHEDULES:,} schedules, each with an id of its own.")
    return schedules


def next_tick(schedule: Json, after_ms: int, tick_ms: int | None = None) -> int:
    """The first tick after a time. `tick_ms` is an earlier tick, with which `every` keeps in step."""
    if "cron" in schedule:
        return _next_by_cron(schedule["cron"], schedule["tz"], after_ms)
    period_ms = round(schedule["every"] * 1000)
    late_ms = 0 if tick_ms is None else (after_ms - tick_ms) % period_ms
    return int(min(after_ms + period_ms - late_ms, LATEST_MS))


def _next_by_cron(text: str, zone_name: str, after_ms: int) -> int:
    from zoneinfo import ZoneInfo

    from cronsim import CronSimError

    try:
        zone = ZoneInfo(zone_name)
    except (LookupError, ValueError, OSError, ImportError, TypeError, RecursionError):
        raise BadRequestError(
            f"tz {zone_name!r:.200} is no time zone. Give an IANA name, such as Europe/Berlin."
        ) from None
    try:
        return _next_second(_NICKNAMES.get(text.strip().lower(), text), zone, after_ms // 1000) * 1000
    except (CronSimError, ValueError, OverflowError) as error:
        raise BadRequestError(
            f"cron {text!r:.200} is not valid: {error!s:.200}. Its fields are minute, hour, day, month and weekday."
        ) from None
    except StopIteration:
        raise BadRequestError(f"cron {text!r:.200} never comes due.") from None


def _next_second(cron: str, zone: tzinfo, after_s: int) -> int:
    """cronsim is given the times on the wall alone. With a zone, it misses ticks where the clocks move by half an hour,
    and repeats them for a cron with seconds.
    """
    from cronsim import CronSim

    now = datetime.fromtimestamp(after_s, zone)
    start = now.replace(tzinfo=None, fold=0)
    walls = CronSim(cron, start)
    # As in Debian's cron, a set time of day ticks once, and a minute or an hour that starts with * keeps its pace.
    if not any(field.startswith("*") for field in cron.split()[-5:-3]):
        return next(at for wall in walls if (at := _first_instant(wall, zone)) > after_s)
    searches = [walls]
    if repeated_s := now.replace(fold=1).timestamp() - after_s:  # The clocks are about to go back by so much.
        searches.append(CronSim(cron, start - timedelta(seconds=repeated_s)))
    return min([next(at for wall in each for at in _instants(wall, zone) if at > after_s) for each in searches])


def _instants(wall: datetime, zone: tzinfo) -> Iterator[int]:
    """None for a time that the clocks skip. They differ for one that comes twice."""
    for fold in (0, 1):
        at = int(wall.replace(tzinfo=zone, fold=fold).timestamp())
        if datetime.fromtimestamp(at, zone).replace(tzinfo=None) == wall:
            yield at


def _first_instant(wall: datetime, zone: tzinfo) -> int:
    """A time that the clocks skip comes as they do so."""
    while (at := next(_instants(wall, zone), None)) is None:
        wall += timedelta(minutes=1)
    return at
