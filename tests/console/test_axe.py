"""axe-core on every screen, light and dark, on a phone and on a desktop."""

import pytest

from tests.console.scenes import each_look, scenes
from tests.support.tools import AXE, missing

pytestmark = [pytest.mark.real, pytest.mark.timeout(600)]

_SERIOUS_FAULTS = """async () => (await axe.run({resultTypes: ["violations"], preload: false})).violations
    .filter(({impact}) => impact === "serious" || impact === "critical")
    .flatMap(({id, nodes}) => nodes.map(({target, failureSummary}) => `${id} at ${target}: ${failureSummary}`))"""


def test_no_screen_has_a_serious_fault_or_is_wider_than_its_window(runs, browser):
    source = AXE.read_text() if AXE.exists() else missing("axe-core")
    faults = []
    for name, tab in scenes(runs, browser):
        if not tab.page.evaluate("'axe' in window"):
            tab.page.evaluate(source)
        for look in each_look(tab):
            faults += [f"{name}, {look}: {fault}" for fault in tab.page.evaluate(_SERIOUS_FAULTS)]
            if tab.page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                faults.append(f"{name}, {look}: too wide")
    assert not faults, "\n".join(faults)
