"""An action happens once, to what it was aimed at, and the last word counts."""

import pytest

from tests.console.apps import AGENT, ask
from tests.console.tab import start_again

pytestmark = pytest.mark.real

_HALF_A_SECOND_NEVER_ENDS = """() => {
    const real = setTimeout;
    window.setTimeout = (then, ms) => ms === 500 || real(then, ms);
}"""


def aborted(runs):
    return [turn["requestId"] for turn in runs.data("door.turn") if turn["state"] == "aborted"]


def test_a_double_click_withdraws_one_message_and_stops_one_turn(runs, open_tab):
    click_twice(runs, open_tab, count=1)


def test_so_does_one_that_is_slow_but_that_the_system_counts(runs, open_tab):
    click_twice(runs, open_tab, count=2)


def click_twice(runs, open_tab, count):
    door = runs.app(AGENT).start()
    for name in "abcd":
        door.submit(name, f"slow {name}")
    tab = open_tab(door.address).in_state("Working")
    shield = tab.page.locator("#shield")
    if count == 1:
        tab.page.evaluate(_HALF_A_SECOND_NEVER_ENDS)

    def twice(name, selector, *texts):
        """The page changes between the clicks, however slow the machine is. `count` is the system's for the second."""
        tab.button(name).click()
        tab.shows(selector, *texts)
        if count == 2:
            shield.wait_for(state="hidden")
        tab.page.mouse.down(click_count=count)
        tab.page.mouse.up(click_count=count)
        shield.evaluate("node => node.hidden = true")

    twice("Withdraw slow b", "#queue li", "slow c", "slow d")
    twice("Stop", "#queue li", "slow d")
    runs.open_gate("c")
    runs.open_gate("d")
    tab.shows(".assistant", "Did slow c", "Did slow d")
    assert aborted(runs) == ["b", "a"] and len(tab.sent_to("/abort")) == 2


def test_escape_twice_stops_one_turn(runs, open_tab):
    door = runs.app(AGENT).start()
    for name in "ab":
        door.submit(name, f"slow {name}")
    tab = open_tab(door.address).in_state("Working")

    def escape(at_ms):
        press = """(box, at) => box.dispatchEvent(
            Object.defineProperty(new KeyboardEvent("keydown", {key: "Escape"}), "timeStamp", {value: at}))"""
        tab.box.evaluate(press, at_ms)

    escape(5000)
    tab.shows(".user", "slow a", "slow b")
    escape(5400)
    tab.send("slow c")
    tab.shows("#queue li", "slow c")
    assert aborted(runs) == ["a"]
    escape(9000)
    tab.shows("#queue li")
    assert aborted(runs) == ["a", "b"]


def test_a_stop_that_comes_late_spares_what_was_not_on_the_page(runs, open_tab, proxy_to):
    door = runs.app(AGENT).start()
    door.submit("a", "slow a")
    door.submit("b", "slow b")
    proxy = proxy_to(door)
    tab = open_tab(proxy.address).in_state("Working")
    proxy.cut()
    tab.in_state("Reconnecting").button("Stop all").click()
    runs.open_gate("a")
    door.submit("c", "slow c")
    runs.reached("b")
    proxy.mend()
    tab.shows(".user", "slow a", "slow b", "slow c")
    tab.shows(".banner")
    assert aborted(runs) == ["b"]


@pytest.mark.parametrize("last, verdict", [("Stop", "Closed unanswered"), ("Deny", "Denied")])
def test_with_the_server_down_the_last_word_counts_and_shows(runs, open_tab, last, verdict):
    door = runs.app(AGENT).start()
    door.submit("r", "pay")
    tab = open_tab(door.address).in_state("Waiting for you")
    door.stop()
    tab.in_state("Reconnecting").button("Approve").click()
    tab.shows(".pending span", "Not confirmed yet, still trying: Approve Pay 90?")
    tab.button(last).click()
    tab.shows(".pending span", "Not confirmed yet, still trying: " + ("Stop" if last == "Stop" else "Deny Pay 90?"))
    start_again(runs, door)
    tab.in_state("Ready").shows(".settled b", verdict)
    tab.shows(".banner")
    assert runs.notes("paid") == []


def test_a_pending_approval_can_be_cancelled(runs, open_tab, proxy_to):
    door = runs.app(AGENT).start()
    door.submit("r", "pay")
    proxy = proxy_to(door)
    tab = open_tab(proxy.address).in_state("Waiting for you")
    proxy.cut()
    tab.in_state("Reconnecting").button("Approve").click()
    tab.button("Cancel").click()
    proxy.mend()
    tab.send("later")
    tab.in_state("Waiting for you").shows("#queue li", "later")
    assert tab.sent_to("/answer") == []


def test_a_resume_whose_reply_is_lost_is_not_repeated(runs, open_tab, proxy_to):
    door = runs.app(AGENT).start()
    door.turn("r", "fail")
    proxy = proxy_to(door)
    tab = open_tab(proxy.address, clock=True).in_state("Ready")
    proxy.swallow_reply("POST /resume")
    tab.button("Resume").click()
    tab.shows(".advice", "It was resumed, and stopped in the same way.")
    tab.page.locator(".pending").wait_for()
    tab.wind_on_until(lambda: not tab.texts(".pending"))
    assert len(tab.sent_to("/resume")) == 1 and tab.texts(".banner.bad") == []


def test_an_empty_answer_is_not_sent(runs, open_tab):
    door = runs.app(AGENT).start()
    door.submit("r", ask("Your name?"))
    tab = open_tab(door.address).in_state("Waiting for you")
    field = tab.page.get_by_role("textbox", name="Answer")
    tab.button("Answer").click()
    field.fill("  ")
    field.press("Enter")
    field.fill("Ada")
    field.press("Enter")
    tab.shows(".assistant", "Got Ada")
    assert len(tab.sent_to("/answer")) == 1


def test_withdrawing_one_message_does_not_take_back_a_pending_stop_all(runs, open_tab, proxy_to):
    door = runs.app(AGENT).start()
    for name in "abc":
        door.submit(name, f"slow {name}")
    proxy = proxy_to(door)
    tab = open_tab(proxy.address).in_state("Working")
    proxy.cut()
    tab.in_state("Reconnecting").button("Stop all").click()
    tab.button("Withdraw slow b").click()
    proxy.mend()
    tab.in_state("Ready").shows(".banner")
    assert sorted(aborted(runs)) == ["a", "b", "c"]


def test_a_key_that_is_held_on_approve_does_not_send_the_draft(runs, open_tab):
    door = runs.app(AGENT).start()
    door.submit("r", "pay")
    tab = open_tab(door.address).in_state("Waiting for you")
    tab.box.fill("half a thought")
    tab.button("Approve").focus()
    tab.page.keyboard.down("Enter")
    tab.until(lambda: tab.focused() == "message")
    tab.page.keyboard.down("Enter")
    assert tab.box.input_value() == "half a thought"
