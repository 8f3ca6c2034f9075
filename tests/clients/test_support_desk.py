"""`examples/support_desk`, copied and run as its README says."""

import ast
import contextlib
import shutil
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from bench.console import chromium
from tests.host.hosts import QUICK_PARKS, Host
from tests.support import HANG_S, until
from tests.support.instances import Client, clean_env, http_client
from tests.support.tools import ROOT, need

EXAMPLE = ROOT / "examples/support_desk"
PASSWORD = "open sesame"


@pytest.fixture
def desk(runs):
    """The customers ada and bob have the orders 1 and 2, and sam is on the staff."""
    copy = shutil.copytree(EXAMPLE, runs.root / "desk", ignore=shutil.ignore_patterns("data", "*.sqlite"))
    for words in ("customer ada", "customer bob", "staff sam", "order ada 2500", "order bob 100"):
        subprocess.run([sys.executable, "shop.py", *words.split()], cwd=copy, input=PASSWORD, text=True, check=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()

        def start_host(*flags):
            return Host(runs, "--app", "agent.py:app", "--allow-origin", url, *QUICK_PARKS, *flags, cwd=copy)

        host = start_host()
        env = clean_env({"DESK_HOST_URL": host.address, "DESK_TOKEN_FILE": str(host.root / "token")})
        command = [sys.executable, "-m", "uvicorn", "backend:app", "--fd", str(fd)]
        backend = subprocess.Popen(command, cwd=copy, env=env, pass_fds=[fd])

    def restart_host():
        host.process.kill()
        start_host("--listen", host.address.removeprefix("http://"))

    with backend:
        yield SimpleNamespace(url=url, host=host, restart_host=restart_host)
        backend.terminate()


@pytest.mark.real
def test_a_customer_asks_for_a_refund_and_only_staff_can_approve_it(desk):
    ada, bob, sam = (http_client(desk.url, auth=(name, PASSWORD)) for name in ("ada", "bob", "sam"))
    for auth in (None, ("ada", "wrong"), ("nobody", "")):
        assert ada.put("/api/chat", auth=auth).status_code == 401
    access, bobs = ada.put("/api/chat").json(), bob.put("/api/chat").json()
    chat = Client(access["url"], access["token"])
    assert "your orders" in chat.turn("not-hers", "Refund order 2")["answer"]["text"]
    assert Client(bobs["url"], access["token"]).submit("r1").status_code == 403
    chat.submit("hers", "Refund order 1")
    (ask,) = until(lambda: sam.get("/api/approvals").json(), "staff see the approval")
    assert ask["question"] == "Refund $25.00 for order 1 to ada?" and chat.status()["asks"] == []

    route = f"/api/approvals/{ask['run']}/{ask['id']}"
    assert ada.get("/api/approvals").status_code == ada.put(route, json={"answer": "yes"}).status_code == 403
    assert chat.post("/answer", id=ask["id"], answer="yes").status_code == 403
    desk.restart_host()
    assert [sam.put(route, json={"answer": each}).status_code for each in ("hm", "yes", "yes", "no")] == [
        400,
        204,
        204,
        409,
    ]
    assert chat.turn("hers", "Refund order 1")["answer"]["text"] == "We have refunded $25.00 for order 1."
    assert "your orders" in chat.turn("again", "Refund order 1")["answer"]["text"]
    asks = [entry["data"] for entry in desk.host.entries(ask["run"]) if entry["kind"] == "door.ask"]
    assert asks[-1]["by"] == "sam" and sam.get("/api/approvals").json() == []


def test_under_forty_lines_of_the_agent_and_the_backend_are_about_us():
    statements = 0
    for name in ("agent.py", "runs.py"):
        tree = ast.parse((EXAMPLE / name).read_text())
        statements += len([line for line in ast.unparse(tree).splitlines() if line and '"""' not in line])
    lines = (EXAMPLE / "backend.py").read_text().splitlines()
    assert statements + sum("runs." in line or "PiddError" in line for line in lines) < 40


@pytest.mark.real
def test_both_pages_work_in_a_browser_through_a_restart_of_the_host(desk):
    from playwright.sync_api import expect

    need("chromium")
    with chromium() as browser, contextlib.ExitStack() as contexts:

        def open_as(name):
            context = browser.new_context(http_credentials={"username": name, "password": PASSWORD, "origin": desk.url})
            page = contexts.enter_context(context).new_page()
            page.goto(desk.url)
            return page

        ada = open_as("ada")
        ada.get_by_label("Message").fill("<b>Refund</b> order 1")
        ada.get_by_role("button").click()
        expect(ada.get_by_role("status")).to_contain_text("We are checking", timeout=HANG_S * 1000)
        desk.restart_host()
        sam = open_as("sam")
        sam.get_by_role("button", name="yes").click()
        expect(sam.get_by_role("listitem")).to_contain_text("You said yes.", timeout=HANG_S * 1000)
        shown = ["<b>Refund</b> order 1", "We have refunded $25.00 for order 1."]
        expect(ada.locator("li")).to_have_text(shown, timeout=HANG_S * 1000)
