"""examples/frontend, against an agent that asks and fails."""

import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.console.apps import AGENT, ask
from tests.console.tab import Tab
from tests.support.tools import ROOT

pytestmark = pytest.mark.real


@pytest.fixture
def site(runs):
    (dir := runs.root / "site").mkdir()
    shutil.copy(ROOT / "examples/frontend/index.html", dir)
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=dir)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_example_keeps_typed_text_shows_failures_and_asks_and_stays_in_its_window(runs, browser, site, proxy_to):
    door = runs.app(AGENT).start("--allow-origin", site)
    proxy = proxy_to(door)
    (runs.root / "site/config.js").write_text(f'export const door = "{proxy.address}";')
    tab = Tab(browser, site)
    proxy.stall("POST /submit")
    tab.send("fail")
    tab.until(lambda: proxy.struck)
    tab.box.fill("typed meanwhile")
    proxy.flowing.set()
    tab.shows("li", "user: fail", "That failed. The shelf is empty.")
    assert tab.box.input_value() == "typed meanwhile"

    tab.send("pay")
    tab.shows("legend", "Pay 90?")
    tab.page.reload()
    tab.button("Yes").wait_for()
    proxy.cut()
    tab.button("Yes").click()
    assert tab.button("No").is_disabled()
    proxy.mend()
    tab.shows("li:last-child", "assistant: Did pay")
    tab.send(ask("<b>Name</b>?"))
    tab.shows("legend", "<b>Name</b>?")
    tab.page.get_by_label("Answer").fill("Ada")
    tab.button("Answer").click()
    tab.shows("li:last-child, legend", "assistant: Got Ada")

    for number in range(25):
        door.turn(f"r{number}", f"say {number}")
    tab.shows("li:last-child", "assistant: 24")
    for part in (tab.box, tab.page.locator("li").last):
        assert 0 < part.bounding_box()["y"] < 800
    assert tab.faults == [] and runs.notes("paid") == [""]
    tab.page.context.close()
