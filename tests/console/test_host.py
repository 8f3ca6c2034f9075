"""The host's page, and a run's page under a host."""

import contextlib
import sqlite3
import types

import pytest

from pidd_serve import make_token
from tests.console.apps import AGENT, ask
from tests.host.hosts import DESK, QUICK_PARKS, Host
from tests.host.test_host_systemd import UnitHost
from tests.host.test_systemd import machine  # noqa: F401
from tests.peers.sets import TOKEN, HostSet, names, submit
from tests.support import until
from tests.support.tools import need

pytestmark = pytest.mark.real

NAMES = "#run-rows th"
HOLDING = AGENT.replace('raise TurnFailed("out_of_stock", "The shelf is empty.")', 'raise EffectInterrupted("pay")')


def test_the_list_is_live_filters_and_wakes_nothing(runs, open_tab):
    host = Host(runs.app(AGENT), *QUICK_PARKS)
    host.run("ada@example.com").turn("r", "hello")
    host.run("adam").turn("r", "fail")
    host.run("bob").submit("r", "pay")
    host.run("bob").until_ask()
    host.until_parked()
    opened = host.opened()
    tab = open_tab(host.address, token=host.token).in_state("Live")
    tab.shows(NAMES, "ada@example.com", "adam", "bob")
    assert (tab.texts("#run-rows .pill"), tab.texts(".question")) == (["Idle", "Failed", "Asking"], ["Pay 90?"])
    tab.page.get_by_role("searchbox").fill("ADA")
    tab.shows(NAMES, "ada@example.com", "adam")
    tab.button("Failed 1").click()
    tab.shows(NAMES, "adam")
    assert host.opened() == opened and not [each for each in tab.requests if "/runs/" in each.url]

    host.run("adalind").turn("r", "fail")
    tab.shows(NAMES, "adalind", "adam")
    tab.page.get_by_role("link", name="adam").click()
    tab.in_state("Ready").shows(".user", "fail")
    tab.page.go_back()
    tab.shows(NAMES, "adalind", "adam")
    with tab.page.expect_navigation():
        tab.button("Sign out").click()
    tab.page.goto(f"{host.address}/runs/adam/")
    tab.in_state("Needs a token")


def test_the_inbox_is_answered_in_place(runs, open_tab):
    host = Host(runs.app(HOLDING), *QUICK_PARKS)
    host.run("c-pays").submit("r", "pay")
    host.run("d-asks").submit("r", ask("Which *one*?"))
    host.run("e-held").turn("r", "fail here")
    host.run("f-held").turn("r", "fail there")
    tab = open_tab(host.address, token=make_token(host.token, run="*", scope="approve", subject="sam"))
    tab.shows(".source", "c-pays", "d-asks", "e-heldfail here", "f-heldfail there")
    assert "New run" not in tab.controls()

    def item(name):
        return tab.page.get_by_role("article", name=name)

    # Neither what comes nor what goes moves the button that the pointer is on.
    item("d-asks").get_by_role("textbox").fill("the red")
    item("d-asks").get_by_role("button").hover()
    place = item("d-asks").bounding_box()
    host.run("a-new").submit("r", "pay")
    host.run("c-pays").post("/abort")
    tab.shows("[inert] .source, article:last-child .source", "c-pays", "a-new")
    assert item("d-asks").bounding_box() == place
    item("d-asks").get_by_role("button").click()
    assert host.run("d-asks").turn("r", ask("Which *one*?"))["answer"]["text"] == "Got the red"

    runs.open_gate("mended")
    for name, button in (("a-new", "Approve"), ("e-held", "Resume"), ("f-held", "Dismiss")):
        item(name).get_by_role("button", name=button).click()
        item(name).wait_for(state="detached")
    tab.page.locator("h1").hover()
    tab.page.get_by_text("Nothing waits.").wait_for()
    for name, state in (("a-new", "done"), ("e-held", "done"), ("f-held", "aborted")):
        host.run(name).until_state("r", state)
    assert [each["data"].get("by") for each in host.entries("a-new") if each["kind"] == "door.ask"] == [None, "sam"]


def test_a_new_run_calls_another_and_each_leads_to_the_next(runs, open_tab):
    host = Host(
        runs.app("""
        async def turn(t):
            if t.run.id == "desk":
                return await t.call("quote", "pricing", "How much?")
            return await t.ask("price", "Name a price")

        app = App(hook=Turns(turn, replay=True))
    """),
        *QUICK_PARKS,
    )
    tab = open_tab(host.address, token=host.token)
    tab.page.get_by_text("There are no runs yet.").wait_for()
    tab.button("New run").click()
    for name in ("../up", "desk"):
        tab.page.get_by_placeholder("Name", exact=True).fill(name)
        tab.button("Create").click()
    tab.in_state("Ready").send("Get a quote")
    tab.shows(".notice b", "Waiting for pricing")
    tab.page.locator("#overview").get_by_role("link", name="pricing").first.click()
    tab.shows("h1", "pricing")
    tab.page.get_by_role("textbox", name="Answer").fill("90")
    tab.button("Answer").click()
    tab.shows(".assistant", "90")
    tab.page.get_by_role("link", name="All runs").click()
    tab.page.get_by_role("link", name="desk").click()
    tab.shows(".notice b, .assistant", "Got an answer from pricing", "90")
    tab.shows("#overview b", "pricing")


def test_a_customers_link_opens_a_chat_that_lets_its_run_park(runs, open_tab):
    host = Host(runs.app(AGENT), *QUICK_PARKS)
    tab = open_tab(host.address, token=make_token(host.token, run="ada", scope="chat"), clock=True)
    tab.page.get_by_text("Nothing has been said yet").wait_for()
    assert host.listed() == {} and "All runs" not in tab.controls()
    tab.send(ask("Which size?", of="user", choices=["large"]))
    tab.in_state("Waiting for you")

    def stays_parked():
        host.until_parked()
        asked = len(tab.requests)
        tab.page.clock.run_for(5000)
        return len(tab.requests) == asked and not host.live()

    until(stays_parked)
    tab.button("large").click()
    tab.shows(".assistant", "Got large")
    host.http.delete("/runs/ada")
    tab.in_state("Deleted").send("hello?")
    tab.page.get_by_text("Not sent. The run has been deleted.").wait_for()


def test_a_run_that_cannot_open_says_why_and_takes_its_message_once_mended(runs, open_tab):
    host = Host(runs.app(DESK), *QUICK_PARKS)
    host.run("ada").turn("r", "before")
    host.until_parked()
    (runs.root / "ada.refused").touch()
    tab = open_tab(host.address, token=host.token, path="/runs/ada/").in_state("Cannot open")
    assert "no database" in tab.texts(".outage")[0]
    tab.send("after")
    tab.page.get_by_text("Not sent yet").wait_for()
    (runs.root / "ada.refused").unlink()
    tab.shows(".assistant", "v1: before", "v1: after")
    tab.in_state("Ready").shows(".banner")


def test_the_page_outlasts_an_outage_and_asks_for_one_page_of_100_000_runs(runs, open_tab, proxy_to):
    host = Host(runs.app(AGENT), *QUICK_PARKS)
    host.run("zed").turn("r", "fail")
    # Rows alone, since 100,000 stores take minutes to make. Those that are shown turn out to be broken.
    with sqlite3.connect(host.root / "index.sqlite") as index:
        rows = ((f"run{number:06}",) for number in range(99_999))
        index.executemany("INSERT INTO runs (name, standing, marked, bytes) VALUES (?, 'known', 0, 0)", rows)
    index.close()
    proxy = proxy_to(host)
    tab = open_tab(proxy.address, token=host.token)
    tab.button("All 100,000").wait_for()
    tab.button("Next").click()
    tab.shows(NAMES, *(f"run{number:06}" for number in range(50, 100)))
    proxy.cut()
    tab.in_state("Reconnecting").page.get_by_role("searchbox").fill("09876")
    proxy.mend()
    tab.in_state("Live").shows(NAMES, "run009876", *(f"run09876{digit}" for digit in range(10)))
    assert all("limit=50" in each.url for each in tab.sent_to("/runs"))


def test_any_host_of_a_set_shows_all_runs_and_says_which_host_is_missing(runs, open_tab):
    with contextlib.closing(HostSet(runs)) as hosts:
        hosts.start(2)
        here, there = (names(of2=index)[0] for index in (0, 1))
        submit(hosts[0].http, here)
        submit(hosts[0].http, there, "ask")
        tab = open_tab(hosts[0].address, token=TOKEN)
        tab.page.get_by_role("textbox", name="Answer").fill("across")
        tab.button("Answer").click()
        assert submit(hosts[1].http, there, "ask", wait=True).json()["answer"]["text"] == "across"
        tab.shows(NAMES, *sorted([here, there]))
        hosts[1].stop()
        tab.shows(NAMES, here)
        assert hosts[1].address in tab.texts(".banner")[0]


def test_both_pages_work_through_nginx_and_systemd(machine, open_tab, proxy_to):  # noqa: F811
    host = UnitHost(machine)
    machine.start_nginx(need("nginx"), "nginx-host.conf")
    # The machine has a network of its own, so the browser reaches nginx by way of a socket file.
    bridge = ("systemd-socket-activate", "-l", machine.dir / "in", "/usr/lib/systemd/systemd-socket-proxyd")
    machine.run("setsid", "-f", "sh", "-c", 'exec "$@" 127.0.0.1:8700 >/dev/null 2>&1', "sh", *bridge)
    until((machine.dir / "in").exists)
    tab = open_tab(proxy_to(types.SimpleNamespace(address=f"unix:{machine.dir}/in")).address, token=host.token)
    tab.button("New run").click()
    tab.page.get_by_placeholder("Name", exact=True).fill("ada@example.com")
    tab.button("Create").click()
    tab.in_state("Ready").page.locator("#picker").set_input_files(
        {"name": "a b.bin", "mimeType": "text/plain", "buffer": bytes(2 << 20)}
    )
    tab.send("hello")
    tab.shows(".user, .assistant", "helloa b.bin", "v1: hello")
    tab.send("ask")
    tab.in_state("Waiting for you")
    machine.run("systemctl", "restart", "pidd-serve-host.service")
    tab.page.get_by_role("link", name="All runs").click()
    tab.page.get_by_role("textbox", name="Answer").fill("granted")
    tab.button("Answer").click()
    tab.page.locator("#run-rows").get_by_role("link", name="ada@example.com").click()
    tab.shows(".assistant", "v1: hello", "granted")
