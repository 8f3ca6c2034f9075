"""Log events: a stable name and some fields, written as readable text or as JSON."""

from __future__ import annotations

import json
import logging
import os
import traceback
from types import TracebackType
from typing import Final, TextIO

from pidd_serve.util.clock import format_ms
from pidd_serve.util.terminal import one_line, printable

logger: Final = logging.getLogger("pidd_serve")


class _Event:
    """Reads well under any formatter, since a host program may have its own."""

    def __init__(self, name: str, fields: dict[str, object]) -> None:
        self.name, self.fields = name, fields

    def __str__(self) -> str:
        return one_line("  ".join([self.name, *(f"{key}={value}" for key, value in self.fields.items())]))


def info(event: str, /, **fields: object) -> None:
    logger.info(_Event(event, fields))


def warning(event: str, /, **fields: object) -> None:
    logger.warning(_Event(event, fields))


def error(event: str, cause: BaseException | None = None, /, **fields: object) -> None:
    """Give `cause` only where its traceback helps: in the user's code, or for a bug of ours."""
    logger.error(_Event(event, fields), exc_info=cause and (type(cause), cause, from_users_code(cause)))


def traceback_of(cause: BaseException) -> str:
    return "".join(traceback.format_exception(type(cause), cause, from_users_code(cause)))


def label(**fields: object) -> None:
    """Put these fields first in each of this process's events, for processes that share one log."""

    def add_fields(record: logging.LogRecord) -> bool:
        if isinstance(record.msg, _Event):
            record.msg.fields = {**fields, **record.msg.fields}
        return True

    logger.filters = [add_fields] if fields else []


def from_users_code(error: BaseException) -> TracebackType | None:
    """Its traceback, less the frames that led us to the user's code. If it never got there, all of it."""
    rest = error.__traceback__
    while rest and rest.tb_frame.f_globals.get("__name__", "").partition(".")[0] in ("pidd_serve", "importlib"):
        rest = rest.tb_next
    return rest or error.__traceback__


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{format_ms(int(record.created * 1000))} {record.levelname.lower()} {one_line(record.getMessage())}"
        if record.exc_info:
            line += printable("\n" + self.formatException(record.exc_info)).replace("\n", "\n    ")
        return line


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        event = record.msg if isinstance(record.msg, _Event) else _Event(record.getMessage(), {})
        line = {"at": int(record.created * 1000), "level": record.levelname.lower(), "event": event.name}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        fields = {
            key: each if isinstance(each, int | float | None) else str(each) for key, each in event.fields.items()
        }
        return json.dumps({**line, **fields})


class _StderrHandler(logging.StreamHandler[TextIO]):
    def format(self, record: logging.LogRecord) -> str:
        return with_priority(super().format(record), record.levelno)


def with_priority(text: str, level: int) -> str:
    """If standard error is systemd's journal, mark each line with its syslog priority, for `journalctl -p`."""
    if level < logging.WARNING or "JOURNAL_STREAM" not in os.environ:
        return text
    found = os.fstat(2)
    if os.environ["JOURNAL_STREAM"] != f"{found.st_dev}:{found.st_ino}":
        return text
    mark = "<4>" if level < logging.ERROR else "<3>"
    return mark + text.replace("\n", f"\n{mark}")


def configure(*, as_json: bool) -> None:
    """Send our events, and other libraries' warnings, to standard error."""
    handler = _StderrHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.captureWarnings(True)
    for each in (logger, logging.getLogger("py.warnings")):
        each.handlers, each.propagate = [handler], False
    logger.setLevel(logging.INFO)
    # The root logger is left for the app to configure.
    handler_of_last_resort = _StderrHandler()
    handler_of_last_resort.setFormatter(handler.formatter)
    handler_of_last_resort.setLevel(logging.WARNING)
    logging.lastResort = handler_of_last_resort
