"""What the world has seen of a run, and whether the run's store bears it out."""

from collections import Counter, defaultdict

from pidd_serve.protocol.states import END_STATES
from pidd_serve.protocol.wire import text_of
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.audit import audit


class Journal:
    """A run's entries, which the checker has passed. A run that does not exist yet has none."""

    def __init__(self, dir):
        layout = Layout(dir)
        self.exists = layout.has_run()
        violations = audit(layout.store).violations if self.exists else []
        assert not violations, "the checker found:\n" + "\n".join(map(str, violations))
        self.entries = read_store(layout, lambda reads: reads.entries()) or []
        self._data = defaultdict(list)
        for entry in self.entries:
            if entry["kind"].startswith("door."):
                self._data[entry["kind"], entry["data"].get("requestId")].append(entry["data"])

    def data(self, kind, request_id):
        return self._data.get((kind, request_id), [])

    def has(self, kind, request_id, **fields):
        return any(fields.items() <= data.items() for data in self.data(kind, request_id))

    def turns(self):
        """The newest state of each turn."""
        return {id: data[-1] for (kind, id), data in self._data.items() if kind == "door.turn"}

    def effects(self, phase):
        effects = (each for (kind, _), data in self._data.items() if kind == "door.effect" for each in data)
        return {f"{each['requestId']} {each['name']}" for each in effects if each["phase"] == phase}


class Ledger:
    def __init__(self):
        self.entries = []  # Shown by a stream or a page.
        self.replies = []  # The bodies of other replies.
        self.notes = defaultdict(list)  # The app's: `effects` that began, `turns` that ran and inputs `dispatched`.

    def verify(self, journal):
        """Nothing that was seen is lost, and nothing was done twice or before it was stored."""
        for entry in self.entries:
            assert journal.entries[entry["id"] - 1 : entry["id"]] == [entry], f"lost: {entry} was shown"
        for reply in self.replies:
            assert _bears_out(journal, reply), f"lost: {reply} was acknowledged"
        aborts = sum(reply.get("result") == "aborted" for reply in self.replies)
        aborted = sum(turn["state"] == "aborted" for turn in journal.turns().values())
        assert aborts <= aborted, "lost: an abort was acknowledged"
        ticks = Counter(id.rpartition("-")[0] for id in journal.turns() if id.startswith("tick-"))
        skips = journal.data("door.schedule", None)
        ticks.update(f"tick-{each['id']}-{each['dueAt']}" for each in skips if each["phase"] == "skipped")
        assert set(ticks.values()) <= {1}, f"repeated: a tick came twice: {ticks}"
        started = journal.effects("started")
        for effect, times in Counter(self.notes["effects"]).items():
            assert times == 1, f"repeated: the effect {effect} began {times} times"
            assert effect in started, f"unstored: the effect {effect} began with no intent on disk"
        assert journal.effects("done") <= set(self.notes["effects"]), "an effect is done that never began"
        for id in set(self.notes["turns"]):
            assert journal.has("door.turn", id, state="running"), f"unstored: the turn {id} ran before its commit"
        for id, times in Counter(self.notes["dispatched"]).items():
            # The checker has seen to it that an id is admitted again only after a refusal.
            assert times <= len(journal.data("door.input", id)), f"unstored: {id} was dispatched with no admission"


def verify_ended(journal):
    stranded = [turn for turn in journal.turns().values() if turn["state"] not in END_STATES]
    assert not stranded, f"stranded: {stranded}"


def _bears_out(journal, reply):
    if "asks" in reply:
        return all(journal.has("door.ask", ask["requestId"], id=ask["id"]) for ask in reply["asks"])
    if "name" in reply:
        return journal.has("door.signal", None, id=reply["id"], name=reply["name"])
    if "nextAt" in reply or reply.get("result") in ("deleted", "absent"):
        return journal.has("door.schedule", None, id=reply["id"], phase="set" if "nextAt" in reply else "deleted")
    if "id" in reply:
        return journal.has("door.ask", None, id=reply["id"], answer=reply["answer"])
    id, status = reply.get("requestId"), reply.get("status")
    if id is None:  # An error names no request.
        return status != "FAILED" or any(entry.get("data", {}).get("status") == status for entry in journal.entries)
    if not (journal.has("door.input", id, status=status) or journal.has("door.status", id, status=status)):
        return False
    # A plain hook's turn has no entries while all goes well.
    if journal.has("door.turn", id, state="queued") and not journal.has("door.turn", id, **reply.get("turn", {})):
        return False
    if "answer" in reply:
        entry, text = reply["answer"]["entry"], reply["answer"]["text"]
        return [text_of(each["model"][0]["content"]) for each in journal.entries[entry - 1 : entry]] == [text]
    return True
