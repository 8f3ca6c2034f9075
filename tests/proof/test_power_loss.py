"""Power cuts. Each chapter is traced once, and the trace is replayed onto a disk that forgets all that it may."""

import asyncio
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pidd_serve import open_run
from tests.proof.disk import Disk, File
from tests.proof.keeper import Keeper
from tests.proof.ledger import Journal, Ledger
from tests.proof.story import CHAPTERS, finish
from tests.proof.trace import moments, strace
from tests.support import until
from tests.support.files import adopt, clone, contents
from tests.support.instances import COMMAND
from tests.support.tools import need

pytestmark = [pytest.mark.proof, pytest.mark.timeout(1200)]
each_chapter = pytest.mark.parametrize("name", CHAPTERS)


class Recording:
    """A traced process, the disk that it started with, and all that it has told the world so far."""

    def __init__(self, state, scratch):
        self.root = clone(state, scratch / "live", ignore=shutil.ignore_patterns("*.log"))
        self.disk, self.ledger = Disk(self.root), Ledger()
        self.outputs = 0
        self._scratch, self._trace = scratch, scratch / "trace"
        self.wrapper = strace(need("strace"), self._trace)
        for path in self.root.glob("*.notes"):
            self.ledger.notes[path.stem] = path.read_text().splitlines()

    def play(self, chapter):
        with Keeper(self.root, chapter.app, *chapter.args, wrapper=self.wrapper) as keeper:
            chapter.play(keeper)
            chapter.end(keeper)
        self.wait_for(keeper.runs.instances[0].pid)
        return keeper.ledger

    def wait_for(self, pid):
        until(lambda: re.search(rf"^{pid} +\+\+\+", self._trace.read_text(), re.M), "the trace is whole")

    def syncs(self):
        """Replay the trace. Stops just before each sync takes effect, with what it syncs, and once at the end."""
        for moment, call in moments(self._trace):
            if moment == "exit" and (node := self.disk.synced_by(call)):
                yield node
            if moment == "enter" and call.name in ("write", "writev", "sendto", "sendmsg"):
                self._hear(call.files[0], b"".join(call.strings))
            self.disk.apply(moment, call)
        yield None
        # The model of the disk is checked too: with nothing forgotten, it must be the real one.
        whole = self.disk.root.write_to(self._fresh(), File.now, synced_names=False)
        for dir in filter(Path.is_dir, self.root.iterdir()):
            assert contents(whole / dir.name) == contents(dir)

    def after_cut(self, torn=None, data=None, *, synced_names=True):
        """A directory as a power cut would leave it now, with `data` in the file `torn`. The notes outlive it."""
        content = lambda file: data if file is torn else file.synced  # noqa: E731
        root = self.disk.root.write_to(self._fresh(), content, synced_names=synced_names)
        for name, lines in self.ledger.notes.items():
            (root / f"{name}.notes").write_text("".join(f"{line}\n" for line in lines))
        return root

    def _fresh(self):
        shutil.rmtree(self._scratch / "image", ignore_errors=True)
        return self._scratch / "image"

    def _hear(self, file, data):
        if file.endswith(".notes"):
            self.ledger.notes[Path(file).stem] += data.decode().splitlines()
            self.outputs += 1
        elif file.startswith("socket:"):
            text = data.decode(errors="replace")
            for found in re.finditer(r'\{"id":\d+,"kind":|^\{"(?:run|result|error)":', text, re.M):
                value = json.JSONDecoder().raw_decode(text, found.start())[0]
                (self.ledger.entries if "kind" in value else self.ledger.replies).append(value)
                self.outputs += 1


@pytest.fixture
def recording(name, before, tmp_path):
    recording = Recording(before(name), tmp_path)
    recording.seen_by_client = recording.play(CHAPTERS[name])
    return recording


@each_chapter
def test_no_reply_event_or_effect_comes_before_its_sync(recording, count):
    for _ in recording.syncs():
        recording.ledger.verify(Journal(recording.after_cut() / "run"))
    heard, seen = recording.ledger, recording.seen_by_client
    assert heard.replies == seen.replies, "the trace misses a reply"
    assert all(entry in heard.entries for entry in seen.entries), "the trace misses an entry"
    count("power loss: outputs that followed their sync", recording.outputs)


@each_chapter
def test_a_store_that_is_torn_at_any_unsynced_write_reopens_with_all_that_was_seen(recording, count):
    async def reopen(dir):
        async with open_run(dir) as run:
            return await run.entries()

    for node in recording.syncs():
        for data in node.torn() if isinstance(node, File) else ():
            dir = recording.after_cut(node, data, synced_names=False) / "run"
            journal = Journal(dir)
            recording.ledger.verify(journal)
            if journal.exists:
                assert asyncio.run(reopen(dir))[: len(journal.entries)] == journal.entries
            count("power loss: torn stores")


@each_chapter
def test_the_story_goes_on_after_a_power_cut_in_any_sync(name, recording, count):
    chapter = CHAPTERS[name]
    for node in recording.syncs():
        half = node.with_writes(node.pending[: len(node.pending) // 2]) if isinstance(node, File) else None
        root = recording.after_cut(node, half)
        adopt(root / "run")  # It stands for the same disk.
        with Keeper(root, chapter.app, *chapter.args) as keeper:
            keeper.ledger.entries += recording.ledger.entries
            keeper.ledger.replies += recording.ledger.replies
            chapter.play(keeper)
            finish(keeper)
        count("power loss: restarts")


def test_a_fork_is_all_or_nothing_and_is_on_disk_when_the_command_returns(before, tmp_path, count):
    recording = Recording(before("approval"), tmp_path)
    command = [*recording.wrapper, *COMMAND, "fork", recording.root / "run", recording.root / "copy"]
    process = subprocess.Popen(command)
    assert process.wait() == 0
    recording.wait_for(process.pid)
    for node in recording.syncs():
        for synced_names in (True, False):
            copy = recording.after_cut(synced_names=synced_names) / "copy"
            if copy.exists() or node is None:
                assert contents(copy) == contents(recording.root / "copy")
            count("power loss: torn stores")
