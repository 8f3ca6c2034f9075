"""The page through restarts, parks, lost replies, tokens, proxies and long histories."""

import socket
import threading

import pytest
import uvicorn

from bench.console import painted_after_ms
from pidd_serve import App, Turns, create_asgi_app
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.reads import Reads
from tests.console.tab import start_again
from tests.support import until

pytestmark = pytest.mark.real

COUNTING = """
async def turn(t):
    t.stream("one two ")
    await gate(f"half-{t.run.generation}")
    t.stream("three ")
    await gate(f"end-{t.run.generation}")

app = App(hook=Turns(turn, replay=REPLAY))
"""
LONG = """
async def fill(run, count, word):
    for start in range(0, count, 1000):
        numbers = range(start, min(start + 1000, count))
        await asyncio.gather(*(run.append_message({"role": "assistant", "content": f"{word} {n}"}) for n in numbers))

async def turn(t):
    await t.step("wait", gate, "fill")
    await fill(t.run, int(t.text), "new")

app = App(hook=Turns(turn, replay=True), seed=lambda run: fill(run, SEEDED, "old"))
"""


@pytest.mark.parametrize("end, moment", [("kill", "Connection lost"), ("stop", "Instance stopped")])
def test_a_restart_in_mid_answer_doubles_no_text(runs, open_tab, end, moment):
    door = runs.app(COUNTING.replace("REPLAY", "True")).start("--drain-timeout", "0.05")
    tab = open_tab(door.address)
    tab.send("count")
    tab.shows(".assistant", "one two")
    until(lambda: read_store(Layout(runs.dir), Reads.partial_pieces), "the partial answer is stored")
    getattr(door, end)()
    tab.in_state("Reconnecting")
    start_again(runs, door)
    tab.has_moment("Generation 2")
    runs.open_gate("half-2")
    tab.shows(".assistant", "one two three")
    runs.open_gate("end-2")
    tab.in_state("Ready").shows(".assistant", "one two three")

    assert (tab.conversation.text_content().count("one two"), tab.texts(".user")) == (1, ["count"])
    assert {moment, "Interrupted", "Restart 1 began"} <= set(tab.texts("#moments b"))
    assert "last-event-id" in tab.sent_to("/events")[-1].headers
    tab.page.get_by_text("Unfinished attempt").click()
    tab.shows(".thinking .prose", "one two")


def test_a_held_turn_is_resumed_at_a_click(runs, open_tab):
    door = runs.app(COUNTING.replace("REPLAY", "False")).start("--drain-timeout", "0.05")
    tab = open_tab(door.address)
    tab.send("count")
    runs.reached("half-1")
    door.stop()
    start_again(runs, door)
    tab.in_state("Ready").shows(".notice b", "Held: the instance was stopped")
    tab.shows(".assistant", "one twoCut short")
    runs.open_gate("half-2")
    runs.open_gate("end-2")
    tab.button("Resume").click()
    tab.shows(".assistant", "one two three")
    assert tab.button("Resume").count() == 0


def test_a_send_keeps_its_id_and_order_through_lost_replies_and_a_reload(runs, open_tab):
    door = runs.start()
    tab = open_tab(door.address).in_state("Ready")

    def lose_reply(route):
        route.fetch()
        route.abort()

    tab.page.route("**/submit", lose_reply, times=1)
    tab.page.route("**/submit", lambda route: route.fulfill(status=502, body="Bad gateway"), times=1)
    tab.send("first")
    tab.send("second")
    tab.shows(".assistant", "echo: first", "echo: second")
    # Whether "first" is sent a third time depends on whether the stream has shown it by then.
    sent = [each.post_data_json["content"] for each in tab.sent_to("/submit")]
    assert sent in (["first"] * times + ["second"] for times in (2, 3))

    tab.page.route("**/submit", lambda route: route.abort())
    tab.send("third")
    tab.page.get_by_text("Not sent yet").wait_for()
    tab.page.reload()
    tab.page.unroute("**/submit")
    tab.shows(".assistant", "echo: first", "echo: second", "echo: third")
    tab.shows(".user", "first", "second", "third")
    assert len({each.post_data_json["requestId"] for each in tab.sent_to("/submit")}) == 3
    assert len(runs.data("door.input")) == 3


def test_a_hidden_tab_lets_the_run_park_and_catches_up_when_shown(runs, open_tab):
    door = runs.app(COUNTING.replace("REPLAY", "True")).start("--park-idle", "2", command="supervise")
    tab = open_tab(door.address)
    tab.page.clock.install()  # It runs as usual, and can also be wound on to fire every timer.
    tab.page.reload()
    tab.send("count")
    tab.in_state("Working").shows(".assistant", "one two")
    generation = runs.record()["generation"]
    tab.set_hidden(True)
    made = len(tab.requests)
    runs.open_gate(f"half-{generation}")
    runs.open_gate(f"end-{generation}")
    until(lambda: runs.record()["status"] == "sleeping", "the run parks")
    tab.page.clock.run_for(120_000)
    assert (tab.texts(".assistant"), tab.requests[made:]) == (["one two"], [])

    tab.set_hidden(False)
    tab.in_state("Ready").shows(".assistant", "one two three")
    tab.has_moment(f"Generation {generation + 1}")
    assert "while this tab was hidden" in tab.texts("#moments li")[0]


def test_a_released_run_is_not_opened_again_unasked(runs, open_tab):
    door = runs.app("""
        async def turn(t):
            await t.run.release()
            return "Goodbye."

        app = App(hook=Turns(turn, replay=True))
    """).start()
    tab = open_tab(door.address).in_state("Ready")
    tab.send("leave")
    tab.in_state("Released")
    door.wait()
    start_again(runs, door)
    assert len(tab.in_state("Released").sent_to("/events")) == 1
    tab.button("Reconnect").click()
    tab.in_state("Ready").shows(".assistant", "Goodbye.")


@pytest.mark.parametrize("turns", [0, 3])
def test_another_run_at_the_same_address_replaces_the_conversation(runs, open_tab, turns):
    door = runs.start()
    door.turn("r", "old")
    tab = open_tab(door.address).in_state("Ready")
    tab.set_hidden(True)
    door.stop()
    other = start_again(runs, door, dir=runs.root / "other")
    for number in range(turns):
        other.turn(f"r{number}", "new")
    tab.set_hidden(False)
    tab.shows("h1", "other")
    tab.shows(".user", *["new"] * turns)


def test_the_token_is_asked_for_once_and_stays_out_of_urls(runs, open_tab):
    token, file = "a-token-for-the-console", runs.root / "token"
    file.touch(0o600)
    file.write_text(token)
    tab = open_tab(runs.start("--token-file", file).address).in_state("Needs a token")
    keys = tab.page.keyboard
    for wrong, words in (
        ("sésame", "A token is printable ASCII, without spaces."),
        ("guess", "That token was refused."),
    ):
        tab.page.get_by_placeholder("Token").fill(wrong)
        keys.press("Enter")
        tab.shows("#gate-problem", words)
    keys.type(f" {token} ")
    keys.press("Enter")
    tab.in_state("Ready")
    keys.type("hello")
    keys.press("Enter")
    tab.shows(".assistant", "echo: hello")
    tab.page.reload()
    tab.in_state("Ready").shows(".assistant", "echo: hello")
    assert [each.url for each in tab.requests if token in each.url or "guess" in each.url] == []
    assert token not in str(tab.page.context.storage_state())  # Cookies and localStorage outlive the tab.


@pytest.fixture
def prefixed(runs):
    """The address of a door that is served under a path, with or without its last slash."""

    async def turn(t):
        return f"heard {t.text}"

    door = create_asgi_app(runs.dir, App(hook=Turns(turn, replay=True)))

    async def site(scope, receive, send):
        await door({**scope, "root_path": "/runs/a.b"}, receive, send)

    server = uvicorn.Server(uvicorn.Config(site, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/runs/a.b"
        server.should_exit = True
        thread.join()


def test_it_works_under_a_path_prefix(prefixed, open_tab):
    tab = open_tab(prefixed)  # Which also checks that it asks for nothing outside the prefix.
    tab.send("one")
    tab.shows(".assistant", "heard one")
    tab.page.goto(f"{prefixed}/?from=mail#top")
    tab.send("two")
    tab.shows(".assistant", "heard one", "heard two")


def test_a_long_history_paints_one_page_and_gives_the_rest_on_demand(runs, open_tab):
    door = runs.app(LONG.replace("SEEDED", "100_000")).start()
    tab = open_tab(door.address).in_state("Ready")
    page = tab.page

    def shows_from(first):
        tab.shows(".assistant", *(f"old {number}" for number in range(first, 100_000)))

    def place_of(text):
        return page.get_by_text(text, exact=True).bounding_box()["y"]

    assert painted_after_ms(page) > 0
    shows_from(99_900)
    assert 0 < place_of("old 99999") < 800
    assert [each.url.removeprefix(door.address) for each in tab.requests] == ["/", "/events?tail=100", "/status"]

    held = []
    page.route("**/entries?*", lambda route: held.append(route), times=1)
    page.locator("#scroller").evaluate("node => node.scrollTop = 0")
    until(lambda: page.evaluate("true") and held, "scrolling to the top asks for more")
    place = place_of("old 99900")
    held[0].continue_()
    shows_from(99_800)
    assert place_of("old 99900") == pytest.approx(place, abs=1)

    # What arrives meanwhile does not move what is being read.
    runs.open_gate("fill")
    door.turn("r1", "1")
    page.get_by_text("new 0", exact=True).wait_for()
    assert place_of("old 99900") == pytest.approx(place, abs=1)
    tab.button("Latest").click()
    assert 0 < place_of("new 0") < 800


def test_paging_back_ends_at_the_first_entry(runs, open_tab):
    tab = open_tab(runs.app(LONG.replace("SEEDED", "150")).start().address).in_state("Ready")
    tab.button("Show earlier").dispatch_event("click")
    tab.shows(".assistant", *(f"old {number}" for number in range(150)))
    assert tab.button("Show earlier").count() == 0


@pytest.mark.parametrize("hidden", [False, True])
def test_a_flood_of_entries_is_not_all_kept(runs, open_tab, hidden):
    door = runs.app(LONG.replace("SEEDED", "1")).start()
    tab = open_tab(door.address).in_state("Ready")
    tab.set_hidden(hidden)
    runs.open_gate("fill")
    door.turn("r1", "2500")
    tab.set_hidden(False)
    tab.page.get_by_text("new 2499", exact=True).wait_for()
    shown = tab.texts(".assistant")
    assert len(shown) <= (100 if hidden else 2000)
    assert shown == [f"new {number}" for number in range(2500 - len(shown), 2500)]
    assert tab.button("Show earlier").count() == 1
