"""A person works with an agent through the page."""

import json

import pytest

from tests.support import until

pytestmark = pytest.mark.real

HALTING = """
async def turn(t):
    if t.text.startswith("slow"):
        t.stream("Working on it")
        await t.step("wait", gate, "work")
        steers = await t.steers()
        return "Finished" + "".join(f", {steer.text}" for steer in steers)
    return f"Did {t.text}"

app = App(hook=Turns(turn, replay=True))
"""
ASKING = """
import json

async def turn(t):
    asked = json.loads(t.text)
    return f"`{await t.ask('it', asked['question'], choices=asked.get('choices'))!r}`"

app = App(hook=Turns(turn, replay=True))
"""


def test_an_answer_streams_in_with_its_thinking_and_tool_calls(runs, open_tab):
    door = runs.app("""
        async def turn(t):
            t.think("Let me look")
            t.stream("It is **nea")
            await gate("half")
            t.stream("rly** done")
            await gate("rest")
            call = {"type": "toolCall", "id": "c1", "name": "read", "arguments": {"path": "notes.txt"}}
            said = [{"type": "thinking", "thinking": "Let me look"}, {"type": "text", "text": "It is **nearly** done"}]
            await t.append_message("call", {"role": "assistant", "content": [*said, call], "stopReason": "toolUse"})
            about = {"toolCallId": "c1", "toolName": "read"}
            t.emit({"type": "tool_execution_start", **about})
            t.emit({"type": "tool_execution_update", **about, "partialResult": {"content": "first"}})
            t.emit({"type": "tool_execution_update", **about, "delta": " line"})
            await gate("tool")
            await t.append_message("result", {"role": "toolResult", **about, "content": "no more", "isError": True})
            return "That is all."

        app = App(hook=Turns(turn, replay=True))
    """).start()
    tab = open_tab(door.address).in_state("Ready")
    assert tab.page.get_by_text("Nothing has been said yet").is_visible()
    tab.send("How is it going?")
    tab.shows(".assistant > .prose", "It is **nea")
    tab.in_state("Working").shows(".thinking .prose", "Let me look")
    assert (tab.texts(".user"), tab.box.input_value()) == (["How is it going?"], "")
    runs.open_gate("half")
    tab.shows(".assistant strong", "nearly")

    runs.open_gate("rest")
    tab.shows(".tool summary", "readnotes.txtrunning")
    tab.page.locator(".tool summary").click()
    tab.shows(".tool .output", "first line")
    runs.open_gate("tool")
    tab.shows(".tool[open][data-state=failed] .output", "no more")
    tab.in_state("Ready").shows(".assistant > .prose", "It is nearly done", "That is all.")

    live = tab.conversation.inner_text()
    tab.page.reload()
    tab.page.locator(".tool summary").click()
    tab.shows(".tool .output", "no more")
    assert tab.in_state("Ready").conversation.inner_text() == live


def test_each_kind_of_ask_is_answered_in_place(runs, open_tab):
    door = runs.app(ASKING).start()
    tab = open_tab(door.address)
    answers = []

    def ask(question, choices=None):
        door.submit(f"r{len(answers)}", json.dumps({"question": question, "choices": choices}))
        tab.in_state("Waiting for you")

    def agent_got(answer):
        answers.append(answer)
        tab.shows(".assistant", *answers)
        tab.in_state("Ready").shows(".ask")

    ask({"command": "rm *a* \u202etxt", "account": 9007199254740993}, [True, False])
    tab.shows(".ask dd", "rm *a* \\u202etxt", "9007199254740993")
    tab.button("Approve").click()
    agent_got("True")

    ask("Run rm *a*?", [True, False])
    tab.page.reload()
    tab.shows(".ask .question", "Run rm *a*?")
    tab.button("Deny").click()
    agent_got("False")

    ask(["Which", "one?"], ["red", 2.0, {"size": None}])
    tab.button("2.0").click()
    agent_got("2.0")

    field = tab.page.get_by_role("textbox", name="Answer")
    ask("How many?")
    field.fill("42")
    door.submit("queued", "never run")  # Its drawing must not cost what has been typed.
    tab.button("Withdraw never run").click()
    tab.shows("#queue li")
    field.press("Enter")
    agent_got("'42'")

    ask(None)
    tab.page.get_by_label("JSON").check()
    field.fill("[1,")
    field.press("Enter")
    assert "not JSON" in field.evaluate("field => field.validationMessage")
    field.fill("[1, null]")
    tab.button("Answer").click()
    agent_got("[1, None]")

    ask("Still there?")
    tab.button("Stop").click()
    tab.shows(".settled b", "Approved", "Denied", "Answered", "Answered", "Answered", "Closed unanswered")


def test_stop_ends_the_running_turn_and_leaves_the_queue(runs, open_tab):
    door = runs.app(HALTING).start()
    tab = open_tab(door.address)
    for text in ("slow", "second", "third"):
        tab.send(text)
    tab.shows("#queue li", "second", "third")
    tab.shows(".user", "slow")
    tab.button("Withdraw second").click()
    tab.shows("#queue li", "third")
    tab.button("Stop").click()
    said = "slow", "secondWithdrawn", "Working on itCut short"
    tab.in_state("Ready").shows("#conversation > *", *said, "Stopped", "third", "Did third")

    for text in ("slow again", "fifth"):
        tab.send(text)
    tab.shows("#queue li", "fifth")
    tab.button("Stop all").click()
    tab.in_state("Ready").shows("#queue li")
    ends = [turn["state"] for turn in runs.data("door.turn") if turn["state"] not in ("queued", "running")]
    assert ends == ["aborted", "aborted", "done", "aborted", "aborted"]


def test_a_steer_goes_ahead_of_the_queue_and_joins_the_turn(runs, open_tab):
    tab = open_tab(runs.app(HALTING).start().address)
    tab.send("slow")
    tab.send("later")
    tab.box.fill("in blue")
    tab.button("Steer").click()
    tab.shows("#queue li", "steerin blue", "later")
    runs.open_gate("work")
    tab.shows(".assistant", "Finished, in blue", "Did later")
    tab.shows(".user", "slow", "in blueSteered the turn", "later")


def test_the_keyboard_is_enough(runs, open_tab):
    door = runs.app("""
        async def turn(t):
            await t.ask("first", "Go on?", choices=[True, False])
            t.stream(" ".join(steer.text for steer in await t.steers()))
            await gate("never")

        app = App(hook=Turns(turn, replay=True))
    """).start()
    tab = open_tab(door.address).in_state("Ready")
    keys = tab.page.keyboard
    keys.press("Enter")  # An empty message is not sent.
    keys.type("one")
    keys.press("Shift+Enter")
    keys.type("two/three")
    keys.press("Enter")
    tab.in_state("Waiting for you").shows(".user", "one\ntwo/three")
    keys.type("left")
    keys.press("Control+Enter")
    tab.shows("#queue li", "steerleft")

    def tab_back_to_approve():
        keys.press("Shift+Tab")
        return tab.page.evaluate("document.activeElement.textContent") == "Approve"

    assert any(tab_back_to_approve() for _ in range(5))
    keys.press("Enter")
    tab.shows(".assistant", "left")
    keys.press("Shift+Tab")
    keys.press("/")
    assert tab.box.input_value() == ""
    keys.press("Escape")
    tab.in_state("Ready").shows(".notice", "Stopped")
    assert [input["content"] for input in runs.data("door.input")] == ["one\ntwo/three", "left"]


def test_a_failed_turn_shows_its_retries_and_can_be_resumed(runs, open_tab):
    door = runs.app("""
        async def turn(t):
            if not (HERE / "mended.open").exists():
                raise TransientError("The provider is overloaded.")
            return "Here it is."

        app = App(hook=Turns(turn, replay=True, lanes=Lanes(failures=1, failure_delay=(0, 0))))
    """).start()
    tab = open_tab(door.address)
    tab.send("go")
    tab.shows(".notice b", "Interrupted: a passing failure. Retry 1.", "Failed: a passing failure")
    tab.has_moment("Retry 1 began")
    assert tab.texts(".notice p") == ["The provider is overloaded."] * 2
    runs.open_gate("mended")
    tab.button("Resume").click()
    tab.shows(".assistant", "Here it is.")
    assert (tab.button("Resume").count(), tab.texts(".user")) == (0, ["go"])


def test_a_refused_message_says_why_and_is_not_lost(runs, open_tab):
    tab = open_tab(runs.start("--max-body", "1000").address)
    tab.send("x" * 2000)
    tab.page.get_by_text("raise --max-body").wait_for()
    tab.button("Edit").click()
    tab.shows(".user")
    assert (tab.box.input_value(), len(tab.sent_to("/submit"))) == ("x" * 2000, 1)
    tab.page.reload()
    assert tab.box.input_value() == "x" * 2000


def test_a_plain_hook_can_be_talked_to_and_stopped(runs, open_tab):
    door = runs.app("""
        class Hook:
            harness, working = "plain", False

            async def submit(self, input, ctx):
                if input.text == "break":
                    raise ValueError("no good")
                if input.text == "repeat":
                    await ctx.run.append_message({"role": "user", "content": input.content})
                await ctx.run.append("app.note", {"about": input.text})
                self.working = input.text == "work"
                return True

            async def abort(self, ctx):
                self.working = False
                return "aborted"

            async def close(self): ...
            def busy(self): return self.working

        app = App(hook=Hook())
    """).start()
    tab = open_tab(door.address)
    for text in ("repeat", "break", "work"):
        tab.send(text)
    tab.in_state("Working").shows(".user", "repeat", "break", "work")
    assert "no good" in tab.texts(".notice")[0]
    tab.has_moment("app.note")
    tab.button("Stop").click()
    tab.in_state("Ready")
    assert tab.texts(".banner") == []


def test_a_phone_shows_everything_within_its_width(runs, open_tab):
    door = runs.app(ASKING).start()
    wide = "w" * 300
    question = f"{wide}\n\n```\n{wide}\n```\n\n| {wide} | b |\n|-|-|\n| 1 | 2 |"
    door.submit("r1", json.dumps({"question": question}))
    door.submit("r2", wide)
    tab = open_tab(door.address, viewport={"width": 320, "height": 640}, is_mobile=True, has_touch=True)
    tab.in_state("Waiting for you")
    for part in ("html", "#scroller", "#dock"):
        assert tab.page.locator(part).evaluate("node => node.scrollWidth") <= 320, part
    tab.button("Latest").tap()
    for name in ("Answer", "Stop", "Steer", "Queue", "Timeline"):
        box = tab.button(name).bounding_box()
        assert 0 <= box["x"] <= 320 - box["width"] and 0 <= box["y"] <= 640 - box["height"], name

    tab.send("a line")  # A touch keyboard has no Shift+Enter.
    assert tab.box.input_value() == "a line\n"
    tab.button("Queue").tap()
    tab.shows("#queue-title", "2 queued")
    assert not tab.page.locator("#timeline").is_visible()
    tab.button("Timeline").tap()
    tab.has_moment("Asked")


def test_the_theme_follows_the_system_until_it_is_switched(runs, open_tab):
    tab = open_tab(runs.start().address, color_scheme="dark")

    def is_dark():
        return tab.page.evaluate("getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128")

    assert is_dark()
    tab.button("Switch between light and dark").click()
    tab.page.reload()
    assert not is_dark()
    tab.button("Switch between light and dark").click()
    assert is_dark()
    tab.page.emulate_media(color_scheme="light")
    until(lambda: not is_dark(), "the page follows the system again")
