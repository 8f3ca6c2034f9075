"""Search, and what the page says of schedules, cost, data, and history that was pruned or restored."""

import shutil
import time

import pytest

from tests.console.apps import AGENT

pytestmark = pytest.mark.real


def search(tab, text):
    if not tab.page.get_by_role("searchbox").is_visible():
        tab.button("Search").click()
    tab.page.get_by_role("searchbox").fill(text)


def test_search_jumps_to_a_hit_far_back_and_the_way_leads_on_from_there(runs, open_tab):
    door = runs.app(AGENT).start()
    door.turn("tool", 'print "a needle (<b>) in the output"')
    door.turn("r", "fill 3000")
    tab = open_tab(door.address).in_state("Ready")
    search(tab, "LINE 1234.")
    tab.shows("#hits mark", "line 1234.")
    tab.page.locator("#hits button").click()
    tab.shows(".hit", "line 1234.")
    assert 100 < tab.top_of("line 1234.") < 700 and len(tab.texts(".assistant")) < 300
    tab.button("Show later").click()
    tab.page.get_by_text("line 1380.").wait_for()

    search(tab, "needle (<b>")
    tab.shows("#hits b", "Agent", "Tool", "User")
    tab.page.locator("#hits button").nth(1).click()
    tab.shows(".hit .output", "a needle (<b>) in the output")
    search(tab, "line 29")
    tab.shows("#search-note", "The newest 30 messages")
    tab.button("Show older").click()
    tab.shows("#search-note", "The newest 60 messages")
    search(tab, "haystack")
    tab.shows("#search-note", "Nothing found.")
    tab.send("say Back at the end")
    tab.until(lambda: tab.texts(".assistant")[-1] == "Back at the end")
    assert 0 < tab.top_of("Back at the end") < 800


def test_the_overview_shows_schedules_cost_and_what_is_waited_for(runs, open_tab):
    door = runs.app("""
        async def turn(t):
            if t.text == "wait":
                await t.receive("payment", "paid")
            if t.text == "spend":
                await t.run.count({"model.spent": 7.5})
            if t.data:
                return {"total": t.data["items"] * 3}
            return {"role": "assistant", "content": "Priced", "usage": {"cost": 0.0125 if t.text == "hello" else 9e-05}}

        app = App(hook=Turns(turn, replay=True))
    """).start()
    door.turn("a")
    door.turn("b", "count", data={"items": 2})
    tab = open_tab(door.address).in_state("Ready")
    tab.shows(".subject", "items2", "total6")
    door.http.put("/schedules/digest", json={"content": "Sum up", "cron": "0 9 1 1 *", "tz": "Europe/Oslo"})
    door.submit("later", "Remind me", at=int(time.time() + 9000) * 1000)
    door.submit("c", "wait")
    tab.in_state("Waiting").shows("#overview b", "The signal paid", "digest", "$0.0125")
    assert "Sum up0 9 1 1 * Europe/OsloNext: " in tab.texts("#overview li")[1]
    assert tab.texts("#queue .tag")[0].startswith("at ")
    door.post("/signal", id="s", name="paid")
    door.http.delete("/schedules/digest")
    tab.shows("#overview b", "$0.0126")
    tab.has_moment("Signal")
    door.turn("d", "spend")
    tab.shows("#overview li", "$7.50For all of the run's model calls")
    tab.button("Withdraw Remind me").click()
    tab.shows(".withdrawn", "Remind meWithdrawn")


def test_pruned_history_is_said_to_be(runs, open_tab):
    door = runs.app(AGENT).start()
    door.turn("old", "fill 300")
    assert door.post("/prune", before=0).json()["entries"] > 300
    door.turn("new", "say Still here")
    tab = open_tab(door.address)
    tab.page.get_by_text("Older history has been pruned.").wait_for()
    assert tab.texts(".assistant")[-1] == "Still here" and not tab.button("Show earlier").is_visible()


def test_a_restored_run_says_so_and_its_turns_wait_for_a_decision(runs, open_tab):
    door = runs.app(AGENT).start()
    door.submit("r", "pay")
    door.submit("q", "say Queued")
    door.until_ask()
    door.stop()
    copy = shutil.copytree(runs.dir, runs.root / "copy")
    tab = open_tab(runs.start(dir=copy).address)
    tab.shows(".notice b", "This run was restored from a copy", *["Held: the run was restored from a copy"] * 2)
    tab.button("Dismiss").first.click()
    tab.shows(".boxed b", "Held: the run was restored from a copy")
    tab.button("Resume").click()
    tab.shows(".assistant", "Queued")
