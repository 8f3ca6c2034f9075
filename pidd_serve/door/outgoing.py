"""Joins an instance to its outbox. The code for that is loaded when the run first has something to send."""

from __future__ import annotations

import os
import stat
from typing import TYPE_CHECKING

from pidd_serve.door.context import InstanceContext
from pidd_serve.errors import UsageError
from pidd_serve.options import Options
from pidd_serve.store.rows import Request
from pidd_serve.store.schema import OUTBOX_TIMERS
from pidd_serve.store.tx import News, Tx
from pidd_serve.util import logs

if TYPE_CHECKING:
    from pidd_serve.door.outbox.sender import Sender


def check_webhook_secret(options: Options) -> None:
    """For a start. A mode that is too open is no refusal, since nobody may be able to change a mounted secret's."""
    path = options.webhook_secret_file
    if path and _read_secrets(options) and (mode := os.stat(path).st_mode) & stat.S_IRWXO:
        logs.warning("other users have access to the webhook secret", file=path, mode=f"{mode & 0o777:o}")


def secrets_to_mask(options: Options) -> list[str]:
    """A file that was spoilt after a host's start must keep none of its runs from opening. The posts report it."""
    try:
        return _read_secrets(options)
    except UsageError:
        return []


def _read_secrets(options: Options) -> list[str]:
    """The shipped deployments name a file even if there is no webhook."""
    if options.webhook is None or options.webhook_secret_file is None:
        return []
    from pidd_serve.door.outbox.signing import read_secrets

    return read_secrets(options.webhook_secret_file)


class Outgoing:
    def __init__(self, context: InstanceContext) -> None:
        """Make it before the instance's first commit, which may end a turn."""
        self._context = context
        self._sender: Sender | None = None
        context.store.listeners.append(self._on_news)

    def start(self) -> None:
        self._context.store.subscribers.append(self._on_commit)
        self._look()

    def note_restore(self, tx: Tx) -> None:
        from pidd_serve.door.outbox import letters

        letters.tell_of_restore(tx, self._context.run.id)

    def entrusted(self) -> set[str]:
        return self._sender.entrusted() if self._sender else set()

    @property
    def busy(self) -> bool:
        return self._sender is not None and self._sender.expects_receipt

    async def close(self) -> None:
        if self._sender:
            await self._sender.close()

    def _on_news(self, tx: Tx, news: News) -> None:
        run, options = self._context.run.id, self._context.options
        if isinstance(news, Request) and ("caller" in news.notes or "calls" in news.notes):
            from pidd_serve.door.outbox import letters

            letters.tell_of_turn(tx, run, news, options.max_body)
        if options.webhook:
            from pidd_serve.door.outbox import webhooks

            webhooks.tell_of_turn(tx, run, news) if isinstance(news, Request) else webhooks.tell_of_ask(tx, run, news)

    def _on_commit(self, tx: Tx) -> None:
        if tx.timers_changed:
            self._look()

    def _look(self) -> None:
        if self._sender is None and any(key.startswith(OUTBOX_TIMERS) for key in self._context.state.deadlines):
            from pidd_serve.door.outbox.sender import Sender

            self._sender = Sender(self._context)
        if self._sender:
            self._sender.look()
