"""Tokens: giving one, changing it, and a page that offers only what it allows."""

import pytest

from pidd_serve import make_token
from tests.console.apps import AGENT, ROOT_TOKEN, ask, guarded
from tests.support import Client

pytestmark = pytest.mark.real

EVERYWHERE = ["Switch between light and dark", "Sign out"]


def token_for(scope, run="run", **options):
    return make_token(ROOT_TOKEN, run=run, scope=scope, **options)


def give(tab, token):
    tab.page.get_by_placeholder("Token").fill(token)
    tab.page.keyboard.press("Enter")


def refusals_in(tab):
    refused = []
    tab.page.on("response", lambda reply: reply.status >= 400 and refused.append(reply.url))
    return refused


def test_a_typo_or_a_huge_paste_does_not_lock_anybody_out(runs, open_tab, proxy_to):
    proxy = proxy_to(guarded(runs))
    tab = open_tab(proxy.address).in_state("Needs a token")
    for wrong, words in (
        ("x" * 70_000, "That is too long to be a token."),
        (token_for("read", run="other"), "This token is good only for the run 'other'."),
        (token_for("monitor"), "This token may not use this route. That needs the scope chat or read."),
    ):
        give(tab, wrong)
        tab.shows("#gate-problem", words)
    proxy.stall("Bearer a-typo")
    give(tab, "a-typo")
    tab.until(lambda: proxy.struck)
    give(tab, ROOT_TOKEN)
    tab.in_state("Ready")
    proxy.flowing.set()
    tab.send("hello")
    tab.shows(".assistant", "echo: hello")


def test_another_token_sees_nothing_of_the_last_and_signing_out_leaves_nothing(runs, open_tab):
    door = guarded(runs.app(AGENT))
    door.turn("r", 'print "for staff only"')
    tab = open_tab(door.address, token=ROOT_TOKEN).in_state("Ready")
    assert "#" not in tab.page.url and len(tab.texts(".tool")) == 1
    tab.page.evaluate("location.hash = 'token=revoked'")
    tab.in_state("Needs a token").shows("#conversation > *, #moments > *")
    assert tab.texts("h1") == ["pidd-serve"]
    give(tab, token_for("chat"))
    tab.in_state("Ready").shows(".assistant", 'Did print "for staff only"')
    assert tab.texts(".tool") == []
    tab.box.fill("half a thought")
    with tab.page.expect_navigation():
        tab.button("Sign out").click()
    tab.in_state("Needs a token")
    assert [key for key in tab.page.evaluate("Object.keys(sessionStorage)") if not key.endswith(" tab")] == []
    assert tab.page.locator("#message").input_value() == ""


def test_a_message_waits_for_its_own_sender_when_the_token_runs_out(runs, open_tab, proxy_to):
    door = guarded(runs)
    proxy = proxy_to(door)
    tab = open_tab(proxy.address, token=token_for("chat", subject="ada")).in_state("Ready")
    expired = {"status": 401, "json": {"error": "UNAUTHORIZED", "message": "The token has expired."}}
    tab.page.route("**/submit", lambda route: route.fulfill(**expired), times=1)
    tab.send("from Ada")
    tab.in_state("Needs a token")
    give(tab, token_for("chat", subject="bob"))
    tab.in_state("Ready").send("from Bob")
    tab.shows(".user", "from Bob")
    tab.page.evaluate(f"location.hash = 'token={token_for('chat', subject='ada')}'")
    tab.shows(".assistant", "echo: from Bob", "echo: from Ada")
    assert [each["by"] for each in runs.data("door.input")] == ["bob", "ada"]


def test_a_draft_is_shown_only_to_who_wrote_it(runs, open_tab):
    tab = open_tab(guarded(runs).address, token=token_for("chat", subject="ada")).in_state("Ready")
    tab.box.fill("Ada's secret")
    for subject, draft in (("bob", ""), ("ada", "Ada's secret")):
        tab.page.evaluate(f"location.hash = 'token={token_for('chat', subject=subject)}'")
        tab.until(lambda draft=draft: tab.box.input_value() == draft)


def test_a_chat_token_gets_a_plain_chat_page(runs, open_tab):
    door = guarded(runs.app(AGENT))
    door.turn("old", "fail")
    tab = open_tab(door.address, token=token_for("chat", subject="ada")).in_state("Ready")
    refused = refusals_in(tab)
    tab.send(ask("Which size?", of="user"))
    tab.in_state("Waiting for you")
    assert tab.controls() == ["Search", *EVERYWHERE, "Answer", "Answer", "Message", "Attach files", "Stop", "Send"]
    assert tab.texts(".notice") == ["This could not be answered."] and tab.texts("h1, #run-facts") == ["Chat", ""]
    tab.page.get_by_role("textbox", name="Answer").fill("large")
    tab.button("Answer").click()
    tab.shows(".assistant", "Got large")
    tab.send("pay")
    tab.in_state("Waiting")
    assert tab.texts(".ask") == []
    tab.button("Stop").click()
    tab.in_state("Ready")
    assert refused == []


@pytest.mark.parametrize(
    "scope, controls",
    [("read", []), ("approve", ["Resume", "Dismiss", "Approve", "Deny", "Stop all", "Withdraw later", "Stop"])],
)
def test_staff_tokens_get_the_controls_that_they_may_use(runs, open_tab, scope, controls):
    door = guarded(runs.app(AGENT))
    ada = Client(door.address, token_for("chat", subject="ada"))
    with ada.http:
        ada.turn("old", "fail")
        ada.submit("r", "pay")
        ada.submit("q", "later")
    tab = open_tab(door.address, token=token_for(scope, subject="sam")).in_state("Waiting for you")
    assert tab.controls() == ["Search", "Files", "Timeline", *EVERYWHERE, *controls]
    assert tab.texts(".user .aside") == ["ada", "ada"]
    tab.until(lambda: tab.focused() == "scroller")
    assert tab.texts("#scroller:focus-visible") == []
    if controls:
        tab.button("Approve").click()
        tab.shows(".settled summary", "Approvedby samPay 90?")


def test_a_link_may_hold_a_token_in_base64(runs, open_tab):
    token = "kP+3/x9+Qm7Zr2Lw8sVb4nYc6tHd1fGj5aEu0oIi+A8="
    (file := runs.root / "token").touch(0o600)
    file.write_text(token)
    open_tab(runs.start("--token-file", file, token=token).address, token=token).in_state("Ready")


def test_a_page_that_asks_for_a_token_has_kept_none(runs, open_tab):
    tab = open_tab(guarded(runs).address, token=ROOT_TOKEN).in_state("Ready")
    tab.page.evaluate("location.hash = 'token=revoked'")
    tab.in_state("Needs a token").page.reload()
    tab.in_state("Needs a token")
    tab.page.clock.set_fixed_time(2**33)
    give(tab, make_token("another-root-token-that-is-long-enough", run="run", scope="chat"))
    tab.shows("#gate-problem", "Your access has expired. Ask for a new link or token.")


def test_going_back_after_signing_out_does_not_bring_the_token_back(runs, open_tab):
    tab = open_tab(guarded(runs).address, token=ROOT_TOKEN).in_state("Ready")
    # Playwright turns off the cache that keeps a page alive for Back, so this is what such a page would meet.
    tab.page.evaluate("sessionStorage.clear(); dispatchEvent(new PageTransitionEvent('pageshow', {persisted: true}))")
    tab.in_state("Needs a token")
