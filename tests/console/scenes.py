"""Every screen and state of the console, for axe-core to check and for a person to look at.

The agent is scripted. The host, its runs and the pages are real.
"""

import contextlib
import time

from pidd_serve import make_token
from tests.console.proxy import Proxy
from tests.console.tab import Tab
from tests.host.hosts import NO_PARKS, Host

LOOKS = {"wide": {"width": 1200, "height": 900}, "narrow": {"width": 375, "height": 760}}
APP = '''
FINDING = """Two of last night's orders were **charged twice**, both after a gateway time-out:

| Order | Customer | Charged twice |
|---|---|--:|
| `A-1042` | Harbour Books | $84.00 |
| `A-1057` | Fern & Kiln | $129.50 |"""
QUERY = "select order_id from charges group by 1 having count(*) > 1"
GUIDE = "# Steps\\n\\n1. Read [the guide](http://localhost/guide)\\n2. Run it:"
GUIDE += "\\n\\n```sh\\nmake %s\\n```\\n\\n> Mind the gap."
COLOURS = "".join(f"\\x1b[{code}mcolour {code}\\x1b[0m " for code in range(30, 38))

async def call(t, name, arguments, *said):
    block = {"type": "toolCall", "id": name, "name": name, "arguments": arguments}
    await t.append_message(f"call-{name}", {"role": "assistant", "content": [*said, block], "stopReason": "toolUse"})

async def result(t, name, content, **more):
    message = {"role": "toolResult", "toolCallId": name, "toolName": name, "content": content, **more}
    await t.append_message(f"result-{name}", message)

async def turn(t):
    if t.request_id == "find":
        thought = "A double charge shows as two rows for one order, so I will group the charges."
        await call(t, "query_db", {"sql": QUERY}, {"type": "thinking", "thinking": thought})
        await result(t, "query_db", "A-1042, A-1057")
        (t.run.work / "exports").mkdir(exist_ok=True)
        (t.run.work / "duplicates.csv").write_text("A-1042,84.00\\nA-1057,129.50\\n")
        await t.attach("list", "duplicates.csv")
        return {"role": "assistant", "content": FINDING, "usage": {"cost": 0.0184}}
    if t.request_id == "refund":
        command = "billing refund --duplicates A-1042 A-1057"
        await call(t, "bash", {"command": command})
        await t.ask("approve", {"tool": "bash", "command": command}, choices=[True, False])
    if t.request_id == "tools":
        await call(t, "test", {"suite": "all"})
        await result(t, "test", COLOURS)
        for name, outcome in (("deploy", "denied"), ("migrate", "interrupted"), ("build", "stopped"), ("lint", None)):
            await call(t, name, {"target": "production"})
            await result(t, name, "No luck.", isError=True, outcome=outcome)
        return GUIDE % ("all " * 40)
    if t.request_id == "fail":
        raise ValueError("The supplier's API answered 500.")
    if t.request_id == "hold":
        raise EffectInterrupted("pay-invoice")
    if t.request_id == "address":
        return await t.ask("address", "Where should the replacement go?", of="user")
    if t.request_id == "quote":
        return await t.call("price", "pricing", "Quote 40 seats.")
    if t.run.id == "pricing":
        await t.sleep("nap", 86_400)
    return "I am sorry to hear that. I can send you a new one today."

app = App(hook=Turns(turn, replay=True, harness="billing-agent"))
'''


def scenes(runs, browser):
    """Yields a name and a tab for each, at the wide look."""
    host = Host(runs.app(APP), *NO_PARKS)
    with contextlib.closing(Proxy(host.address)) as proxy:
        tab = Tab(browser, proxy.address, viewport=LOOKS["wide"], locale="en-GB")
        with contextlib.closing(tab.page.context):
            for scene in (_empty, _work, _trouble, _board, _chat):
                yield from ((name, tab) for name in scene(host, tab, proxy))
            assert tab.faults == []


def each_look(tab):
    """Yields a name for each width and theme. A panel that was open is opened at each width."""
    opened = tab.page.locator("#views [aria-expanded=true]:not([aria-controls=timeline])")
    panel = opened.get_attribute("aria-label") if opened.count() else None
    for width in ("narrow", "wide"):
        tab.page.set_viewport_size(LOOKS[width])
        _next_frames(tab)
        if panel:
            tab.button(panel).click()
        for scheme in ("dark", "light"):
            tab.page.emulate_media(color_scheme=scheme)
            _next_frames(tab)
            yield f"{width}-{scheme}"


def _next_frames(tab):
    tab.page.evaluate("new Promise((then) => requestAnimationFrame(() => requestAnimationFrame(then)))")


def _as(host, name, subject):
    return host.run(name, make_token(host.token, run=name, scope="chat", subject=subject))


def _empty(host, tab, proxy):
    tab.in_state("Needs a token").page.get_by_placeholder("Token").fill("a-guess")
    tab.button("Connect").click()
    tab.shows("#gate-problem", "That token was refused.")
    yield "token"
    tab.page.evaluate(f"location.hash = 'token={host.token}'")
    tab.in_state("Live")
    yield "host-empty"
    tab.button("New run").click()
    tab.page.get_by_placeholder("Name", exact=True).fill("billing-desk")
    yield "new-run"
    tab.button("Create").click()
    tab.in_state("Ready")
    yield "run-empty"


def _work(host, tab, proxy):
    ada = _as(host, "billing-desk", "ada")
    check = {"content": "Check last night's charges.", "cron": "0 7 * * 1-5", "tz": "Europe/London"}
    host.run("billing-desk").http.put("/schedules/morning-check", json=check).raise_for_status()
    ada.turn("find", "Was anybody charged twice last night?")
    ada.submit("refund", "Refund the duplicates.")
    ada.submit("tell", "Then draft an apology to each customer.")
    tab.in_state("Waiting for you").shows("#queue-title, #overview b", "1 queued", "morning-check", "$0.0184")
    yield "run"
    tab.button("Files").click()
    tab.shows("#listing .hint", "duplicates.csv", "exports")
    yield "files"
    tab.button("Search").click()
    tab.page.get_by_role("searchbox").fill("charged")
    tab.page.locator("#hits button").first.click()
    tab.page.locator(".hit").wait_for()
    yield "search"
    tab.page.reload()
    tab.in_state("Waiting for you")
    proxy.cut()
    tab.in_state("Reconnecting").button("Approve").click()
    tab.send("And tell the finance team.")
    tab.page.locator("#picker").set_input_files(
        {"name": "ledger.xlsx", "mimeType": "text/plain", "buffer": bytes(9000)}
    )
    tab.page.get_by_text("Not sent yet").wait_for()
    tab.page.locator(".pending").wait_for()
    yield "offline"
    tab.page.locator(".unsent button").click()
    tab.page.locator(".pending button").click()
    tab.button("Remove ledger.xlsx").click()
    proxy.mend()
    tab.in_state("Waiting for you")
    yield "held-back"
    tab.button("Discard").click()


def _trouble(host, tab, proxy):
    ops = host.run("ops")
    ops.turn("tools", "Ship it.")
    tab.page.goto(f"{tab.address}/runs/ops/")
    tab.page.locator(".tool summary").first.click()
    yield "tools"
    ops.turn("fail", "Order more paper.")
    ops.turn("hold", "Pay invoice 2291.")
    ops.submit("quote", "Get me a quote.")
    ops.submit("never", "Never mind.")
    ops.submit("later", "Chase the supplier.", at=int(time.time() + 200_000) * 1000)
    ops.post("/abort", requestId="never")
    tab.page.reload()
    tab.in_state("Waiting").page.locator(".withdrawn").wait_for()
    yield "halts"


def _board(host, tab, proxy):
    grace = _as(host, "grace@example.com", "grace")
    grace.turn("hello", "My kettle arrived broken.")
    grace.submit("address", "Yes, please.")
    host.run("nightly-report").turn("fail", "Build the report.")
    host.run("linus@example.com").turn("hello")
    tab.page.get_by_role("link", name="All runs").click()
    tab.shows(".source a", "billing-desk", "grace@example.com", "ops")
    yield "host"
    tab.page.locator("#sides [data-side=inbox]").dispatch_event("click")
    yield "inbox"


def _chat(host, tab, proxy):
    token = make_token(host.token, run="grace@example.com", scope="chat", subject="grace")
    tab.page.goto(f"{tab.address}/runs/grace@example.com/#token={token}")
    tab.in_state("Waiting for you")
    yield "chat"
