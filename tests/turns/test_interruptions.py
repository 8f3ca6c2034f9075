"""What follows each kind of interruption and failure, on real processes."""

import contextlib
import json

import httpx
import pytest

from pidd_serve import door_entries
from tests.support import until
from tests.support.files import sql
from tests.turns.scripted import begin, move_clock, play_out, use_script

pytestmark = pytest.mark.slow

# For each cause: its reason, its lane, and its end without replay.
TABLE = {
    "drain": ("server_shutdown_interrupted", "server_restart", "held"),
    "die": ("process_lost", "server_restart", "held"),
    "child": ("process_lost", "transient_failure", "held"),
    "transient": ("transient_failure", "transient_failure", "failed"),
    "error": ("error", None, "failed"),
}


def retries(turns):
    return [
        (turn["reason"], turn["lane"], turn["serverRestarts"], turn["failureRetries"])
        for turn in turns
        if "lane" in turn
    ]


@pytest.mark.parametrize("cause", TABLE)
def test_a_first_attempt_goes_to_its_lane_with_its_original_input(runs, cause):
    reason, lane, _ = TABLE[cause]
    begin(use_script(runs), cause)
    turns = play_out(runs)
    if lane is None:
        assert (turns[-1]["state"], turns[-1]["reason"], retries(turns)) == ("failed", reason, [])
    else:
        assert retries(turns) == [(reason, lane, lane == "server_restart", lane == "transient_failure")]
        assert (turns[-1]["state"], runs.notes("r1")) == ("done", [cause, cause])
    assert len(runs.entries("pi.user")) == 1


@pytest.mark.parametrize("cause", TABLE)
def test_with_its_failure_budget_spent_a_turn_survives_only_a_restart(runs, cause):
    reason, lane, _ = TABLE[cause]
    begin(use_script(runs), f"transient transient {cause}")
    turns = play_out(runs)
    if lane == "server_restart":
        assert (turns[-1]["state"], retries(turns)[2:]) == ("done", [(reason, lane, 1, 2)])
    else:
        assert (turns[-1]["state"], turns[-1]["reason"], len(retries(turns))) == ("failed", reason, 2)
    assert turns[-1]["failureRetries"] == 2


@pytest.mark.parametrize("cause", TABLE)
def test_without_replay_a_turn_is_entered_again_only_when_it_is_resumed(runs, cause):
    reason, _, state = TABLE[cause]
    door = begin(use_script(runs, replay=False), cause)
    last = play_out(runs)[-1]
    assert (last["state"], last["reason"], "lane" in last) == (state, reason, False)
    assert last.get("processLoss", {"retryEligible": False})["retryEligible"] is False
    if cause == "drain":
        assert door.wait() == 0
        runs.spawn()
    door = runs.instances[-1] if runs.instances[-1].http else runs.instances[-1].ready()
    assert (door.turn("r2", "")["turn"]["state"], len(runs.notes("r1"))) == ("done", 1)
    assert door.post("/resume", requestId="r1").status_code == 200
    door.until_state("r1", "done")


def test_the_seventh_interruption_in_a_window_holds_the_turn_and_resume_renews_the_budget(runs):
    begin(use_script(runs), "drain die drain die drain die step,die die")
    turns = play_out(runs)
    assert [retry[2] for retry in retries(turns)] == [1, 2, 3, 4, 5, 6]
    assert len({turn["serverRestartWindowStartedAt"] for turn in turns[2:]}) == 1
    assert (turns[-1]["state"], turns[-1]["reason"], "7 times" in turns[-1]["message"]) == (
        "held",
        "restart_limit",
        True,
    )
    door = runs.instances[-1].ready()
    with contextlib.suppress(httpx.TransportError):
        door.post("/resume", requestId="r1")
    door.wait()
    last = play_out(runs)[-1]
    assert (last["state"], last["serverRestarts"]) == ("done", 1)


def test_the_seventh_interruption_after_the_window_has_closed_opens_a_new_one(runs):
    begin(use_script(runs), "die die die die die die 3601,die")
    turns = play_out(runs)
    assert ([retry[2] for retry in retries(turns)], turns[-1]["state"]) == ([1, 2, 3, 4, 5, 6, 1], "done")


def test_a_turn_that_kills_its_instance_every_fifteen_minutes_is_held(runs):
    begin(use_script(runs), " ".join(20 * ["900,die"]))
    last = play_out(runs)[-1]
    assert (last["state"], last["reason"], len(runs.notes("r1"))) == ("held", "restart_limit", 12)


def test_crashes_with_a_finished_step_between_them_are_not_in_a_row(runs):
    begin(use_script(runs, restarts=1), "3601,die 3601,step,die 3601,step,die")
    assert play_out(runs)[-1]["state"] == "done"


def test_a_death_between_recording_an_interruption_and_continuing_it_and_a_race_to_open_give_one_continuation(runs):
    begin(use_script(runs), "die").wait()
    for _ in range(2):
        assert runs.spawn(env={"DIE_ON_OPEN": "1"}).wait() == -9
        assert runs.data("door.turn")[-1]["lane"] == "server_restart"
    racers = [runs.spawn(), runs.spawn()]
    turns = play_out(runs)
    assert until(lambda: [racer.process.poll() for racer in racers].count(76)) == 1
    assert [turn["state"] for turn in turns] == ["queued", "running", "waiting", "running", "done"]
    assert (turns[-1]["serverRestarts"], len(runs.notes("r1"))) == (1, 2)


def test_a_retry_shows_its_counters_at_once_and_waits_with_no_process(runs):
    door = use_script(runs, failure_delay=(30, 60)).start("--park-threshold", "5")
    stream = door.events()
    door.submit("r1", "transient")
    turn = door.until_state("r1", "waiting")
    assert (turn["lane"], turn["failureRetries"], turn["message"]) == ("transient_failure", 1, "Try later.")
    assert 30_000 <= turn["wakeAt"] - runs.entries()[-1]["at"] <= 60_000
    stream.close()
    assert (door.wait(), runs.record()["wakeAt"]) == (0, turn["wakeAt"])
    move_clock(runs, 60)
    last = play_out(runs)[-1]
    assert (last["state"], last["serverRestarts"], last["failureRetries"]) == ("done", 0, 1)


def test_a_clock_that_jumps_in_a_restart_window_delays_no_continuation_and_holds_no_turn(runs):
    assert begin(use_script(runs, restarts=2), "drain -86400,die 172800,die").wait() == 0
    move_clock(runs, -86400)
    turns = play_out(runs)
    assert (turns[-1]["state"], len(retries(turns))) == ("done", 3)


def test_process_loss_holds_what_was_seen_before_the_clean_up_and_is_validated_when_read(runs):
    begin(use_script(runs), "child orphan,die die")
    child, orphan, alone = [turn["processLoss"] for turn in play_out(runs) if "lane" in turn]
    assert [
        (loss["localCheck"], loss["pidRecorded"], loss["controllerReplaced"]) for loss in (child, orphan, alone)
    ] == [
        ("not_observed_alive", True, False),
        ("found_alive", True, True),
        ("no_identifiers", False, True),
    ]
    assert all(loss["retryEligible"] and loss["observerUptimeMs"] >= 0 for loss in (child, orphan, alone))

    runs.instances[-1].ready().stop()
    forged = json.dumps({"cause": "oom", "lastOutputAgeMs": -1, "localCheck": "guess"})[1:-1]
    sql(runs.dir, f"""UPDATE entries SET json = replace(json, '"localCheck":"found_alive"', '{forged}')""")
    del orphan["localCheck"]
    assert orphan in [entry["data"].get("processLoss") for entry in door_entries(runs.dir, "r1")]
