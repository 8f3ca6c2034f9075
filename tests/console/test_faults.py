"""Nothing that a person has typed is lost, stuck, or sent to another run, whatever the network does."""

import pytest

from tests.console.apps import AGENT, ask
from tests.console.tab import start_again

pytestmark = pytest.mark.real


def inputs(runs):
    return [each["content"] for each in runs.data("door.input")]


@pytest.mark.parametrize("fault", ["swallow", "swallow_reply"])
def test_a_swallowed_message_times_out_and_is_taken_once(runs, open_tab, proxy_to, fault):
    proxy = proxy_to(runs.start())
    tab = open_tab(proxy.address, clock=True).in_state("Ready")
    getattr(proxy, fault)("POST /submit")
    tab.send("first")
    tab.send("second")
    tab.until(lambda: proxy.struck)
    tab.wind_on_until(lambda: len(inputs(runs)) == 2)
    tab.shows(".assistant", "echo: first", "echo: second")
    assert inputs(runs) == ["first", "second"]


def test_a_swallowed_status_freezes_nothing(runs, open_tab, proxy_to):
    door = runs.app(AGENT).start()
    proxy = proxy_to(door)
    tab = open_tab(proxy.address, clock=True).in_state("Ready")
    proxy.swallow("GET /status")
    tab.send("slow")
    tab.until(lambda: proxy.struck)
    tab.in_state("Working")
    runs.open_gate("work")
    tab.in_state("Ready")
    asked = len(tab.sent_to("/status"))
    tab.wind_on_until(lambda: len(tab.sent_to("/status")) > asked)

    proxy.swallow("GET /status")
    tab.page.reload()
    tab.until(lambda: len(proxy.struck) == 2)
    tab.wind_on_until(lambda: tab.texts("#state") == ["Ready"])


def test_a_message_that_was_taken_is_not_called_unsent_when_its_stream_is_dead(runs, open_tab, proxy_to):
    door = runs.start()
    proxy = proxy_to(door)
    tab = open_tab(proxy.address, clock=True).in_state("Ready")
    proxy.silence()
    tab.page.route(
        "**/submit", lambda route: route.fulfill(json=door.submit(route.request.post_data_json["requestId"]).json())
    )
    tab.page.route("**/events*", lambda route: route.abort())
    with tab.page.expect_response("**/submit"):
        tab.send("hello")
    tab.until(lambda: not tab.page.evaluate("localStorage.length"))
    tab.page.clock.run_for(1500)
    assert tab.texts(".unsent button") == []
    tab.page.clock.run_for(2000)
    tab.in_state("Reconnecting")


def test_a_stream_that_has_gone_silent_is_replaced(runs, open_tab, proxy_to):
    door = runs.start()
    proxy = proxy_to(door)
    tab = open_tab(proxy.address, clock=True).in_state("Ready")
    proxy.silence()
    door.turn("r", "unseen")
    tab.wind_on_until(lambda: tab.texts(".assistant") == ["echo: unseen"])


@pytest.mark.parametrize("name, said", [("other", []), ("elsewhere/run", []), ("elsewhere/run", ["before"])])
def test_a_message_is_held_back_from_another_run_at_its_address(runs, open_tab, name, said):
    door = runs.start()
    for text in said:
        door.turn("r", text)
    tab = open_tab(door.address).in_state("Ready")
    door.stop()
    tab.in_state("Reconnecting").send("my secret")
    runs.dir = runs.root / name
    runs.dir.parent.mkdir(exist_ok=True)
    start_again(runs, door)
    tab.page.locator(".refused").get_by_text("my secret").wait_for()
    tab.page.reload()
    tab.in_state("Ready").send("for this one")
    tab.shows(".assistant", "echo: for this one")
    assert inputs(runs) == ["for this one"]
    tab.button("Send again").click()
    tab.shows(".assistant", "echo: for this one", "echo: my secret")


def open_before_its_first_status(open_tab, proxy):
    proxy.swallow("GET /status")
    tab = open_tab(proxy.address, clock=True)
    tab.until(lambda: proxy.struck)
    return tab


def test_a_message_that_is_typed_before_the_first_status_names_its_run_too(runs, open_tab, proxy_to):
    door = runs.start()
    tab = open_before_its_first_status(open_tab, proxy_to(door))
    tab.send("early")
    tab.shows(".assistant", "echo: early")
    assert tab.sent_to("/submit")[0].headers["pidd-store"] == door.http.get("/status").headers["pidd-store"]


@pytest.mark.parametrize("name, early", [("other", False), ("elsewhere/run", False), ("elsewhere/run", True)])
def test_nor_does_it_go_there_when_the_page_has_not_noticed_the_change(runs, open_tab, proxy_to, name, early):
    door = runs.start()
    door.turn("r", "before")
    proxy = proxy_to(door)
    if early:
        tab = open_before_its_first_status(open_tab, proxy)
    else:
        tab = open_tab(proxy.address, clock=True).in_state("Ready")
    proxy.silence()
    door.kill()
    runs.dir = runs.root / name
    runs.dir.parent.mkdir(exist_ok=True)
    start_again(runs, door)
    tab.send("my secret")
    tab.wind_on_until(lambda: tab.texts(".refused"))
    tab.shows(".assistant")
    assert inputs(runs) == []


def test_a_hidden_tab_still_sends_and_then_lets_go(runs, open_tab, proxy_to):
    door = runs.start()
    proxy = proxy_to(door)
    tab = open_tab(proxy.address).in_state("Ready")
    proxy.cut()
    tab.in_state("Reconnecting").send("on my way out")
    tab.set_hidden(True)
    proxy.mend()
    tab.until(lambda: inputs(runs) == ["on my way out"])
    tab.until(lambda: tab.sent_to("/events")[-1].failure, "its stream is closed")


def test_closing_the_tab_warns_and_keeps_the_message(runs, open_tab, proxy_to):
    proxy = proxy_to(runs.start())
    tab = open_tab(proxy.address).in_state("Ready")
    proxy.cut()
    tab.box.click()
    tab.in_state("Reconnecting").send("do not lose me")
    with tab.page.expect_event("dialog") as warning:
        tab.page.close(run_before_unload=True)
    assert warning.value.type == "beforeunload"
    with tab.page.expect_event("close"):
        warning.value.accept()
    proxy.mend()
    next = open_tab(proxy.address, beside=tab).in_state("Ready")
    next.shows(".refused .bubble", "do not lose me")
    next.button("Send again").click()
    next.shows(".assistant", "echo: do not lose me")
    assert next.page.evaluate("Object.keys(localStorage)") == []


def test_half_typed_text_outlasts_a_reload_and_its_ask(runs, open_tab):
    door = runs.app(AGENT).start()
    door.submit("r", ask("Your address?"))
    tab = open_tab(door.address).in_state("Waiting for you")
    field = tab.page.get_by_role("textbox", name="Answer")
    field.fill("12 Harbour")
    tab.box.fill("and another")
    tab.page.reload()
    assert (field.input_value(), tab.box.input_value()) == ("12 Harbour", "and another")
    door.post("/abort")
    tab.in_state("Ready")
    assert tab.box.input_value() == "12 Harbour\nand another"


def test_an_error_goes_when_the_page_has_reconnected(runs, open_tab, proxy_to):
    door = runs.app(AGENT).start()
    door.submit("r", "pay")
    proxy = proxy_to(door)
    tab = open_tab(proxy.address).in_state("Waiting for you")
    refusal = {"error": "ERROR", "message": "The door failed."}
    tab.page.route("**/answer", lambda route: route.fulfill(status=500, json=refusal), times=1)
    tab.button("Approve").click()
    tab.shows(".banner.bad", "The door failed.")
    proxy.cut()
    tab.in_state("Reconnecting")
    proxy.mend()
    tab.in_state("Waiting for you").shows(".banner")


def test_json_that_was_typed_outlasts_an_answer_by_somebody_else(runs, open_tab):
    door = runs.app(AGENT).start()
    door.submit("r", ask("How many?"))
    tab = open_tab(door.address).in_state("Waiting for you")
    tab.page.get_by_label("JSON").check()
    tab.page.get_by_role("textbox", name="Answer").fill("[1, 2]")
    door.post("/answer", id=door.until_ask()["id"], answer=3)
    tab.shows(".assistant", "Got 3")
    assert tab.box.input_value() == "[1, 2]"
