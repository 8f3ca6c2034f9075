"""Everything that belongs to a run while this process has it open."""

from __future__ import annotations

import asyncio

from pidd_serve.run.children import Children
from pidd_serve.run.layout import Layout
from pidd_serve.run.partial_answer import PartialAnswer
from pidd_serve.store.reads import Reads
from pidd_serve.store.tx import Tx
from pidd_serve.store.writer import Store


class OpenRun:
    def __init__(self, layout: Layout, store: Store, children: Children, id: str, generation: int) -> None:
        self.layout, self.store, self.children, self.id, self.generation = layout, store, children, id, generation
        self.loop = asyncio.get_running_loop()
        self.partial = PartialAnswer()
        self.deadlines: dict[str, int] = store.read_now(Reads.timers)  # The stored timers that are on disk, by key.
        store.subscribers.append(self._note_timers)

    def _note_timers(self, tx: Tx) -> None:
        if tx.timers_changed:
            self.deadlines = tx.timers()
