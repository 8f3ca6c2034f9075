"""The main tests again, in a stock Firefox, which Playwright drives by WebDriver BiDi."""

import contextlib

import pytest

from tests.console.test_aim import (  # noqa: F401
    test_a_double_click_withdraws_one_message_and_stops_one_turn,
    test_with_the_server_down_the_last_word_counts_and_shows,
)
from tests.console.test_faults import (  # noqa: F401
    test_a_message_is_held_back_from_another_run_at_its_address,
    test_a_swallowed_message_times_out_and_is_taken_once,
)
from tests.console.test_files import (  # noqa: F401
    test_an_upload_shows_its_progress_and_the_message_waits_for_it,
    test_an_uploaded_page_never_runs_in_the_consoles_origin,
)
from tests.console.test_history import (  # noqa: F401
    test_search_jumps_to_a_hit_far_back_and_the_way_leads_on_from_there,
)
from tests.console.test_host import test_the_inbox_is_answered_in_place  # noqa: F401
from tests.console.test_place import (  # noqa: F401
    test_the_focus_is_kept_and_news_is_announced,
    test_the_place_inside_a_tall_answer_is_kept_as_it_grows_and_ends,
)
from tests.console.test_scopes import test_a_chat_token_gets_a_plain_chat_page  # noqa: F401
from tests.console.test_text import test_markdown_is_formatted, test_markup_is_text_wherever_it_is_shown  # noqa: F401
from tests.console.test_turns import test_each_kind_of_ask_is_answered_in_place  # noqa: F401
from tests.support.tools import need

pytestmark = pytest.mark.real

# With no name lookups it can reach nothing but the tests' addresses. The rest keep it from trying.
_OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "browser.safebrowsing.downloads.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "toolkit.telemetry.enabled": False,
}
# Without a display it would say that it has no pointer at all.
_WITH_A_MOUSE = {"ui.primaryPointerCapabilities": 6, "ui.allPointerCapabilities": 6}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program, settings = need("firefox-esr"), _OFFLINE | _WITH_A_MOUSE
    with sync_playwright() as playwright:
        firefox = playwright.firefox.launch(channel="moz-firefox", executable_path=program, firefox_user_prefs=settings)
        with contextlib.closing(firefox):
            yield firefox
