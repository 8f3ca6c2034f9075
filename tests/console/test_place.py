"""The reader's place, the keyboard's focus, and what a screen reader is told."""

import pytest

from tests.console.apps import AGENT, ask

pytestmark = pytest.mark.real

PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}


def scroll_up(tab, pixels):
    tab.page.locator("#scroller").evaluate("(node, pixels) => node.scrollTop -= pixels", pixels)
    tab.button("Latest").wait_for()


def test_the_place_inside_a_tall_answer_is_kept_as_it_grows_and_ends(runs, open_tab):
    door = runs.app(AGENT).start()
    tab = open_tab(door.address)
    tab.send("tall")
    tab.page.get_by_text("first 59").wait_for()
    scroll_up(tab, 300)
    place = tab.top_of("first 40")
    for part, next in (("first", "second 59"), ("second", "third 59"), ("third", "Ready")):
        runs.open_gate(part)
        tab.page.locator("main, header").get_by_text(next, exact=True).wait_for()
        assert tab.top_of("first 40") == pytest.approx(place, abs=1)


@pytest.mark.parametrize("missed", [5, 1500])
def test_the_place_is_kept_while_the_tab_is_hidden(runs, open_tab, missed):
    door = runs.app(AGENT).start()
    for part in ("first", "second", "third"):
        runs.open_gate(part)
    door.turn("r", "tall")
    tab = open_tab(door.address).in_state("Ready")
    scroll_up(tab, 900)
    place = tab.top_of("third 30")
    tab.set_hidden(True)
    door.turn("more", f"fill {missed}")
    tab.set_hidden(False)
    tab.until(
        lambda: (len(tab.sent_to("/status")) > 1 and len(tab.texts("#moments li")) > 3) or tab.texts("#later:visible")
    )
    assert tab.top_of("third 30") == pytest.approx(place, abs=1)
    tab.button("Latest").click()
    tab.until(lambda: 0 < tab.top_of(f"Did fill {missed}") < 800)


def test_a_long_queue_does_not_hide_the_conversation(runs, open_tab):
    door = runs.app(AGENT).start()
    door.turn("said", "say Hello there")
    door.submit("r", "slow")
    for number in range(140):
        door.submit(f"q{number}", f"queued {number}")
    tab = open_tab(door.address)
    tab.shows(".assistant", "Hello there")
    tab.shows("#queue li:first-child", "queued 0")


def test_a_long_approval_opens_at_its_start_on_a_phone(runs, open_tab):
    door = runs.app(AGENT).start()
    tab = open_tab(door.address, **PHONE).in_state("Ready")
    door.submit("r", ask("rm -rf important\n" + "echo harmless\n" * 80, choices=[True, False]))
    for _ in range(2):
        tab.in_state("Waiting for you")
        assert 0 < tab.page.locator(".question").bounding_box()["y"] < 200
        tab.page.reload()
    tab.button("Deny").tap()
    tab.shows(".assistant", "Got False")
    assert 0 < tab.top_of("Got False") < 640


def test_the_focus_is_kept_and_news_is_announced(runs, open_tab):
    door = runs.app(AGENT).start()
    door.turn("old", "fail")
    tab = open_tab(door.address).in_state("Ready")
    announcer = tab.page.locator("[aria-live=polite]")
    assert announcer.text_content() == ""

    def press(name):
        tab.button(name).focus()
        tab.page.keyboard.press("Enter")
        tab.button(name).wait_for(state="hidden")
        assert tab.focused() == "message"

    runs.open_gate("mended")
    press("Resume")
    announcer.get_by_text("Agent: Did fail").wait_for(state="attached")
    door.submit("r", "pay")
    announcer.get_by_text("Approval needed: Pay 90?").wait_for(state="attached")
    door.submit("q", "queued")
    press("Withdraw queued")
    press("Approve")
    door.submit("s", "slow")
    runs.reached("work")
    tab.shows(".assistant", "Did fail", "Did pay")
    press("Stop")
