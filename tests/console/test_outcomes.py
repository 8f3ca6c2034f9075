"""The conversation says what happened, in plain words, and shows as written what has to be."""

import json

import pytest

from pidd_serve import make_token
from tests.console.apps import AGENT, ask
from tests.console.tab import start_again
from tests.model.given import CHAT, KEY, bash
from tests.model.scripted import Scripted

pytestmark = pytest.mark.real


def test_a_question_and_a_commands_output_are_shown_as_written(runs, open_tab):
    question = "delete src/**/*.py and __init__.py in C:\\tmp\\_old?\n  - [a](http://localhost/b) &amp;"
    door = runs.app(AGENT).start()
    door.turn("said", "say **bold** and\n- a\n+ b")
    door.submit("r", ask(question))
    tab = open_tab(door.address)
    tab.shows(".ask .question", question)
    tab.button("Copy as written").click()
    assert tab.paste() == "**bold** and\n- a\n+ b"
    tab.button("Show as written").click()
    tab.shows(".assistant", "**bold** and\n- a\n+ b")


def test_what_a_command_prints_is_no_markdown(runs, open_tab):
    diff = "--- a\n+++ b\n- x = a*b*c\n+ x = __c__\n"
    door = runs.start("--exec", "cat")
    token = (runs.dir / "token").read_text().strip()
    tab = open_tab(door.address, token=make_token(token, run="run", scope="chat")).in_state("Ready")
    tab.send(diff)
    tab.shows(".assistant pre", diff)


def test_colours_and_progress_bars_are_drawn_as_a_terminal_would(runs, open_tab):
    door = runs.app(AGENT).start()
    printed = (
        "\x1b]0;title\x07\x1b[1;31merror\x1b[0m: \x1b[38;5;2mok\x1b[m\r\n"
        "10% long\r55%\x1b[K\r100%\nab\bc \x1b[38;2;1;31;3mrgb\x1b(B\x1b[?25h\x07\x1b[3"
    )
    door.turn("r", f"print {json.dumps(printed)}")
    tab = open_tab(door.address)
    tab.page.locator(".tool summary").click()
    tab.shows(".tool .output", "error: ok\n100%\nac rgb\\u0007")
    assert (tab.texts(".ansi-red"), tab.texts(".ansi-bold"), tab.texts(".ansi-green")) == (["error"], ["error"], ["ok"])


def test_a_resumed_turn_is_tied_to_its_question(runs, open_tab):
    door = runs.app(AGENT).start()
    door.turn("old", "fail first")
    door.turn("new", "something else")
    tab = open_tab(door.address)
    tab.shows(".notice b", "Failed: out of stock")
    runs.open_gate("mended")
    tab.button("Resume").click()
    earlier = "fail first", "Failed: out of stock. It was resumed.", "something else", "Did something else"
    tab.shows("#conversation > *", *earlier, "fail firstResumed", "Did fail first")
    assert tab.texts(".boxed") == []


def test_a_cut_effect_says_what_a_person_can_do_and_is_dismissed(runs, open_tab):
    door = runs.app(AGENT).start()
    door.submit("r", "cut")
    runs.reached("charge")
    door.kill()
    door = start_again(runs, door)
    tab = open_tab(door.address)
    tab.shows(".boxed b", "Held: an effect was cut, and may or may not have happened")
    assert "dismiss this turn" in tab.texts(".advice")[0] and tab.button("Accept").count() == 0
    for holds in (2, 3):
        tab.button("Resume").click()
        tab.until(lambda holds=holds: tab.texts("#moments b").count("Held") == holds)
    assert len(tab.texts(".boxed")) == 1 and tab.texts(".over") == [] and "in the same way" in tab.texts(".advice")[0]
    tab.button("Dismiss").click()
    tab.has_moment("Dismissed")
    assert (tab.texts(".boxed"), door.request("r")["turn"]["state"]) == ([], "aborted")


def test_a_difference_is_accepted_even_from_far_back(runs, open_tab):
    door = runs.app(AGENT).start()
    door.submit("r", "drift")
    asked = door.until_ask()
    door.stop()
    runs.open_gate("mended")
    door = start_again(runs, door)
    door.post("/answer", id=asked["id"], answer="yes")
    door.until_state("r", "held")
    door.turn("more", "fill 150")
    tab = open_tab(door.address)
    tab.page.get_by_text("1 earlier turn on hold").click()
    tab.shows(".boxed b", "Held: the code no longer does what is stored")
    tab.button("Accept").click()
    tab.conversation.get_by_text("Did drift").wait_for()
    assert runs.notes("charged") == ["42"] and "Resumed" in tab.texts(".echo")[0]


def test_a_call_says_whether_it_was_denied_stopped_or_cut(runs, open_tab):
    with Scripted() as provider:
        env = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": KEY, "no_proxy": "127.0.0.1"}
        flags = "--model", CHAT, "--tools", "bash"
        door = runs.start(*flags, env=env)
        tab = open_tab(door.address, token=(runs.dir / "token").read_text().strip())
        tab.send(bash("echo never"))
        tab.button("Deny").click()
        tab.in_state("Ready").shows(".tool .state", "denied")

        def run_until_it_prints():
            tab.send(bash("printf 'half %s' way; sleep 600"))
            tab.button("Approve").click()
            tab.page.locator(".tool[data-state=running] summary").click()
            tab.shows(".tool[data-state=running] .output", "half way")

        run_until_it_prints()
        tab.button("Stop").click()
        tab.shows("[data-state=stopped] .output", "half way\n[The call was stopped here, so its outcome is unknown.]")
        run_until_it_prints()
        door.kill()
        start_again(runs, door, *flags, env=env)
        tab.page.reload()
        tab.shows(".tool .state", "denied", "stopped", "cut, outcome unknown")
        tab.in_state("Ready")
