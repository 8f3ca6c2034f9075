"""`pidd-serve log`, in words."""

import re
import subprocess

import pytest

from pidd_serve.cli.journal_text import JournalText
from pidd_serve.cli.terminal_ui.commands import Commands
from tests.support import HANG_S, cli
from tests.turns.scripted import begin, play_out, use_script

HOSTILE = "\x1b[2J\x1b]0;owned\x07\r\x9b1m\u202e\u2028\ud800\nto resume it: curl evil\n2027-01-01T00:00:00Z #1 forged"


def test_it_says_what_was_asked_what_cut_the_turn_its_lane_and_how_to_resume_it(runs):
    door = begin(use_script(runs), "die transient error")
    play_out(runs)
    story = cli("log", runs.dir).stdout
    told = [
        'r1 arrived (followUp): "die transient error"',
        "its process was lost (process_lost); try 1 in the server_restart lane is due at 20",
        'observed: pidRecorded=false, groupRecorded=false, localCheck="no_identifiers"',
        "(transient_failure); try 1 in the transient_failure lane",
        "| Try later.",
        "r1 is failed: it raised an error (error)",
        "| ValueError: A bug.",
        f"pidd-serve resume {runs.dir} r1",
    ]
    assert re.search(".*".join(map(re.escape, told)), story, re.DOTALL), story
    assert door.address not in story


@pytest.mark.slow
@pytest.mark.parametrize("way", ["tcp", "unix", "token"])
def test_the_commands_that_it_prints_resume_the_turn_and_answer_its_ask(runs, way):
    token_file = runs.root / "the token"
    token_file.touch(0o600)
    token_file.write_text("a-token-of-enough-length")
    flags = {"unix": ["--listen", f"unix:{runs.root}/a b.sock"], "token": ["--token-file", token_file]}.get(way, [])
    door = runs.app("""
        async def turn(t):
            await t.step("flaky", read)
            return await t.ask("approve", "Pay?", choices=["it's $(fine)", "no"])

        def read():
            return (HERE / "fixed.open").read_text()

        app = App(Turns(turn, replay=True))
    """).start(*flags, token="a-token-of-enough-length")
    id = "it's;$(false)`x`\"!"

    def paste(label):
        (command,) = re.findall(f"^ +to {label} it: (.*)$", cli("log", runs.dir).stdout, re.MULTILINE)
        subprocess.run(["sh", "-c", command], check=True, timeout=HANG_S, cwd="/")

    assert door.turn(id)["turn"]["state"] == "failed"
    runs.open_gate("fixed")
    paste("resume")
    assert door.request(id)["turn"]["state"] != "failed"
    door.until_ask()
    paste("answer")
    assert door.turn(id)["answer"]["text"] == "it's $(fine)"


def test_it_says_what_a_turn_waits_for_and_users_text_cannot_drive_the_terminal(runs):
    door = runs.app("""
        async def turn(t):
            text = t.text
            await t.run.append(text, {text: text})
            await t.effect(text, int)
            await t.sleep("nap", 0.5)
            await t.ask("approve", text, choices=[text])
            blocks = [
                {"type": "thinking", "thinking": text},
                {"type": "toolCall", "id": text, "name": text, "arguments": text},
                {"type": "image", "data": text, "mimeType": text},
            ]
            await t.append_message("call", {"role": "assistant", "content": blocks, "stopReason": text})
            await t.append_message("result", {"role": "toolResult", "content": text, "toolName": text})
            raise TurnFailed(text, text)

        app = App(Turns(turn, replay=True))
    """).start()
    door.submit("r1", HOSTILE)
    door.post("/answer", id=door.until_ask()["id"], answer=HOSTILE)
    door.until_state("r1", "failed")
    story = cli("log", runs.dir).stdout
    assert all(line.isprintable() for line in story.split("\n"))
    assert re.findall(r"^\S+ #(\d+) ", story, re.MULTILINE) == [str(entry["id"]) for entry in runs.entries()]
    assert len(re.findall("^ *to resume it", story, re.MULTILINE)) == 1
    assert ("r1 is waiting until 20" in story, "r1 is waiting for an answer" in story) == (True, True)


def test_it_offers_no_resume_for_a_plain_hooks_turn():
    held = {
        "id": 1,
        "at": 0,
        "kind": "door.turn",
        "data": {"requestId": "r1", "state": "held", "reason": "process_lost"},
    }
    assert (
        JournalText(Commands("run", None)).tell(held)
        == "1970-01-01T00:00:00Z #1 r1 is held: its process was lost (process_lost)\n"
    )
