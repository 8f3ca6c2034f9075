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


def test_what_cannot_be_seen_in_an_approval_is_spelled_out(runs, open_tab):
    door = runs.app(AGENT).start()
    whole = "👩\u200d🔬 ❤\ufe0f می\u200cروم"
    door.submit("r", ask({"run": f"rm a\u200db\U000e0041\u3164\u202e {whole}"}, choices=[True, False]))
    open_tab(door.address).shows(".ask pre", f"rm a\\u200db\\u{{e0041}}\\u3164\\u202e {whole}")


@pytest.mark.parametrize("scope, printed", [("chat", "- x = a*b*c\n+ x = __c__\n"), ("chat read", "__init__.py")])
def test_what_a_command_prints_is_no_markdown(runs, open_tab, scope, printed):
    door = runs.start("--exec", "cat")
    token = (runs.dir / "token").read_text().strip()
    tab = open_tab(door.address, token=make_token(token, run="run", scope=scope)).in_state("Ready")
    with tab.page.expect_response("**/status") as status:
        tab.send(printed)
    assert ("harness" in status.value.json()) == ("read" in scope)
    tab.shows(".assistant pre", printed)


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
    tab.shows(".halts .hint", "drift")
    tab.button("Accept").click()
    tab.conversation.get_by_text("Did drift").wait_for()
    tab.shows(".echo", "driftResumed")
    assert runs.notes("charged") == ["42"]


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


def test_a_wrapped_line_and_like_choices_can_be_told_apart(runs, open_tab):
    door = runs.app(AGENT).start()
    door.submit("r", ask({"command": f"echo {'word ' * 40}end\nrm", "dry": "false"}, choices=["1", 1, " "]))
    tab = open_tab(door.address)
    tab.shows(".ask dd:last-child, .ask button", '"false"', '"1"', "1", '" "')
    starts = """(pre) => {
        const range = new Range();
        range.selectNodeContents(pre);
        return [...range.getClientRects()].map(({left}) => left);
    }"""
    first, *wrapped, last = tab.page.locator(".ask pre").first.evaluate(starts)
    assert first == last < min(wrapped)


def test_messages_from_before_the_loaded_history_are_shown_by_their_text(runs, open_tab):
    door = runs.app(AGENT).start()
    for name in ("first", "second"):
        door.submit(name, f"say {name}", at=2**42)
    door.turn("more", "fill 150")
    tab = open_tab(door.address)
    tab.button("Withdraw say first").click()
    tab.shows(".withdrawn, #queue .hint", "say firstWithdrawn", "say second")
    tab.page.reload()
    tab.shows(".notice", "Called offsay first")
