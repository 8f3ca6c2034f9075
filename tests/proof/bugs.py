"""Deliberate bugs, each with the test that must catch it.

`python -m tests.proof.bugs NAME DIR` leaves a broken copy of the project in DIR, to look at or to test by hand.
"""

import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.tools import ROOT

SWEEP = "tests/proof/test_sweep.py::test_the_promises_hold_through_a_fault_at_every_point"
ORDER = "tests/proof/test_power_loss.py::test_no_reply_event_or_effect_comes_before_its_sync"
POWER_CUT = "tests/proof/test_power_loss.py::test_the_story_goes_on_after_a_power_cut_in_any_sync"
WEBHOOKS = "tests/proof/test_outbox_sweep.py::test_a_lone_run_posts_every_webhook_through_a_fault_at_every_point"
MIGRATION = "tests/proof/test_sweep.py::test_a_run_opens_after_a_fault_at_any_point_of_its_migration"
HOST_CRASH = "tests/proof/test_host_crash.py::test_the_next_host_picks_up_what_was_acknowledged"


class Bug(NamedTuple):
    find: str  # Code that is in the package once, in whichever file, with any white space. `...` is a gap in a line.
    replace: str  # `\\g<0>` is what was found, and `\\1` its first gap.
    test: str
    finding: str  # A pattern in that test's failure, so that failing for another reason does not count.


BUGS = {
    "skip-the-sync": Bug("synchronous = FULL", "synchronous = NORMAL", f"{ORDER}[approval]", "lost: "),
    "reply-before-the-sync": Bug(
        "await self._land(...) self._publish(...)",
        r"self._publish(\2); await self._land(\1); self._serve_views()",
        f"{ORDER}[approval]",
        "lost: ",
    ),
    "dispatch-before-the-commit": Bug(
        "tx.after.append(lambda: ...(self._dispatch(...)))",
        r"\1(self._dispatch(\2))",
        f"{ORDER}[plain]",
        "dispatched with no admission",
    ),
    "start-an-effect-before-its-intent-is-synced": Bug(
        "self._pass.commit(self._store_intent, self._launch)",
        "self._launch(True); self._pass.commit(self._store_intent)",
        f"{ORDER}[approval]",
        "began with no intent on disk",
    ),
    "leave-the-seed-unsynced": Bug(
        "for path in itertools.chain(added, ...):",
        "for path in ():",
        f"{POWER_CUT}[birth]",
        "FileNotFoundError.*brief.txt",
    ),
    "ignore-the-fence": Bug(
        "if generation != self.generation:",
        "if generation is None:",
        "tests/run/test_fence.py::test_every_write_after_a_loss_is_fenced",
        "DID NOT RAISE",
    ),
    "ignore-a-failed-sync": Bug(
        "await self._thread.commit()",
        "await asyncio.gather(self._thread.commit(), return_exceptions=True)",
        f"{SWEEP}[approval-sync-fails]",
        # The last: the next open finds the store behind what was acknowledged, and takes it for a restored one.
        "lost: |never-erased|went on writing|was closed unanswered",
    ),
    "move-a-schedules-timer-after-its-tick": Bug(
        "tx.set_timer(SCHEDULE_TIMER + id, following, schedule)",
        r"tx.after.insert(0, lambda: self._context.store.post(lambda tx: \g<0>))",
        f"{SWEEP}[ticks-kill-after]",
        "a tick came twice",
    ),
    "take-a-duplicate-as-new": Bug(
        'return self.status != "REJECTED_BUSY"',
        'return self.status != "REJECTED_BUSY" and self.state != "done"',
        f"{ORDER}[birth]",
        "taken-once|/submit .*other",
    ),
    "start-a-cut-effect-again": Bug(
        "return self.step is not None and not self.step.is_placeholder",
        "return False",
        f"{SWEEP}[approval-kill-after]",
        "effect-once|repeated: ",
    ),
    "charge-a-deploy-as-a-failure": Bug(
        '"server_shutdown_interrupted", "server_restart"',
        '"server_shutdown_interrupted", "transient_failure"',
        f"{ORDER}[interruptions]",
        "separate-budgets",
    ),
    "leave-a-cut-dispatch-admitted": Bug(
        'if request.status == "ADMITTED": self.settle(',
        "if False: self.settle(",
        f"{SWEEP}[plain-kill-after]",
        '"status":"ADMITTED"',
    ),
    "forget-the-queue-at-a-restart": Bug(
        'if turn.state == "queued": self._queue.add(turn)',
        'if turn.state == "queued": pass',
        f"{SWEEP}[payment-kill-after]",
        "stranded: |one-at-a-time",
    ),
    "migrate-in-several-commits": Bug(
        'f"BEGIN IMMEDIATE; ... COMMIT;"',
        r'f"\1"',
        f"{MIGRATION}[kill-after]",
        "no such table|half migrated",
    ),
    "take-a-message-out-before-it-is-delivered": Bug(
        "on_receipt(await self._poster.post(parcel))",
        # The post waits for the commit. If the two raced, the post could reach the receiver before every kill.
        r"await context.store.commit(lambda tx: outbox.remove(tx, message, Progress())); \g<0>",
        f"{WEBHOOKS}[kill-after]",
        "webhooks of run",
    ),
    "overlook-a-store-that-is-put-back-in-place": Bug(
        "run.holder is None) < self.seen.progress",
        "run.holder is None) < Progress()",
        "tests/copies/test_detection.py::test_a_backup_that_is_put_back_pays_nothing_again",
        "'queued' != 'held'",
    ),
    "wake-a-run-without-marking-it": Bug(
        "await self.index.mark_durably(name)",
        "pass",
        f"{HOST_CRASH}[turn-kill]",
        "stranded: ",
    ),
    "forget-the-runs-whose-marks-were-not-synced": Bug(
        "UPDATE runs SET marked = 1 WHERE name IN recent",
        "UPDATE runs SET marked = 1 WHERE 0",
        f"{HOST_CRASH}[second-wake-power-cut]",
        "stranded: ",
    ),
    "skip-the-digest-check": Bug(
        "if stored.digest in (None, self._digest):",
        "if True:",
        "tests/proof/test_released_runs.py::test_an_effect_that_starts_after_the_migration_is_compared",
        "'done' == 'held'",
    ),
}


def plant(name, dir):
    """Copy the package and its tests into `dir`, with one bug."""
    for tree in ("pidd_serve", "tests"):
        shutil.copytree(ROOT / tree, dir / tree, ignore=shutil.ignore_patterns("node_modules"))
    shutil.copy(ROOT / "pyproject.toml", dir)
    path, broken = patch(name)
    (dir / path.relative_to(ROOT)).write_text(broken)


def patch(name):
    """The file that a bug belongs in, and its broken text."""
    bug = BUGS[name]
    pattern = re.compile(r"\s+".join(re.escape(word).replace(r"\.\.\.", "(.*)") for word in bug.find.split()))
    places = [path for path in (ROOT / "pidd_serve").rglob("*.py") for _ in pattern.finditer(path.read_text())]
    assert len(places) == 1, f"The bug {name} no longer applies: `{bug.find}` is in {places}. Mend it in {__file__}."
    broken = pattern.sub(bug.replace, places[0].read_text())
    compile(broken, places[0], "exec")
    return places[0], broken


if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in BUGS:
        sys.exit("\n  ".join([f"{__doc__}\nThe bugs are:", *BUGS]))
    plant(sys.argv[1], Path(sys.argv[2]))
