import contextlib
import importlib.util

import pytest

from bench.console import chromium
from tests.console.proxy import Proxy
from tests.console.tab import Tab
from tests.support.tools import missing, need


# Playwright keeps an event loop running in this thread, which would break any async test that came after.
@pytest.fixture(scope="module")
def browser():
    need("chromium")
    if not importlib.util.find_spec("playwright"):
        missing("playwright")
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_tab(browser, runs):
    """Opens the console. A test fails if its page threw, broke its policy, or asked another address for anything."""
    tabs = []

    def open_tab(address, path="", **options):
        tabs.append(Tab(browser, address, path, **options))
        return tabs[-1]

    yield open_tab
    for tab in tabs:
        tab.page.context.close()
    for tab in tabs:
        assert tab.faults == []
        assert [each.url for each in tab.requests if not each.url.startswith((tab.address, "data:", "blob:"))] == []


@pytest.fixture
def proxy_to():
    with contextlib.ExitStack() as proxies:
        yield lambda server: proxies.enter_context(contextlib.closing(Proxy(server.address)))
