"""What a chat token sees, and what it may do."""

import inspect
import json

import httpx
import pytest

from pidd_serve import App, AppError, DoorClient, TurnFailed, Turns, make_token
from pidd_serve.access.view import CHAT
from pidd_serve.door import quota
from pidd_serve.door.instance import Instance
from pidd_serve.door.spec import RunSpec
from pidd_serve.http.app import DoorApp
from pidd_serve.http.guard import Guard
from pidd_serve.limits import MAX_CHAT_QUEUED_TURNS
from pidd_serve.options import Options
from tests.door.puppet import delta, outcome
from tests.door.scoped import ROOT, signed
from tests.support import HANG_S, Client, until
from tests.support.instances import cli

PLACES = ("thinking", "arguments", "progress", "result", "approval", "verdict", "entry", "effect", "failure", "field")
CALL = {"toolCallId": "SECRET-call", "toolName": "SECRET-tool"}


async def refund(t):
    """Puts a marker in every place that is not for the user."""
    if not isinstance(t.content, str) or t.content != "refund":
        return "Hello."
    t.think("SECRET-thinking")
    t.stream("Let me look.")
    blocks = [
        {"type": "thinking", "thinking": "SECRET-thinking"},
        {"type": "text", "text": "Let me look.", "signature": "SECRET-field"},
        {"type": "toolCall", "id": "SECRET-call", "name": "SECRET-tool", "arguments": {"a": "SECRET-arguments"}},
    ]
    reply = {"role": "assistant", "content": blocks, "stopReason": "toolUse", "errorMessage": "SECRET-field"}
    await t.append_message("call", reply)
    t.emit({"type": "tool_execution_start", **CALL, "args": "SECRET-arguments"})
    t.emit({"type": "tool_execution_update", **CALL, "delta": "SECRET-progress"})
    await t.effect("SECRET-effect", t.run.append, "note", {"of": "user", "text": "SECRET-entry"})
    await t.append_message("result", {"role": "toolResult", **CALL, "content": "SECRET-result"})
    await t.append_message("correction", {"role": "user", "content": "SECRET-prompt", "internal": True})
    t.think("SECRET-thinking")
    t.stream("One moment.")
    await t.ask("approve", "SECRET-approval", choices=["SECRET-verdict", "no"])
    await t.ask("which", "Which card?", choices=["visa", "amex"], of="user")
    raise TurnFailed("SECRET-reason", "SECRET-failure")


@pytest.fixture
def shop(serve):
    return serve(App(Turns(refund, replay=True)), token=ROOT)


def ag_ui(client, request_id="r1", content="refund", **fields):
    messages = [{"id": request_id, "role": "user", "content": content}]
    return client.post("/ag-ui", threadId="t", runId="r", messages=messages, **fields)


def events_in(reply):
    return [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: ")]


def all_reads(client):
    """Everything that the routes which only read have to say."""
    paths = ("/status", "/request?id=r1", "/entries", "/entries?after=0&limit=9", "/entries?before=14&limit=3")
    seen = [client.http.get(path).raise_for_status().json() for path in paths]
    for query in ({}, {"tail": 5}, {"after": 1}):
        stream = client.events(**query)
        seen.append(stream.snapshot)
        stream.close()
    return seen


@pytest.fixture
def hosted_shop(runs):
    (token_file := runs.root / "token").touch(0o600)
    token_file.write_text(ROOT)
    runs.app(f"{inspect.getsource(refund)}\nCALL = {CALL}\napp = App(Turns(refund, replay=True))")
    host = runs.start("--token-file", token_file, command="host", dir=runs.root / "host", token=ROOT)
    host.http.put("/runs/run").raise_for_status()
    shop = Client(f"{host.address}/runs/run", ROOT)
    with shop.http:
        yield shop


@pytest.mark.parametrize(("served", "scope"), [("shop", "chat"), ("hosted_shop", "chat"), ("shop", "chat read")])
def test_no_marker_reaches_a_chat_token_by_any_route(request, holder, later, served, scope):
    shop = request.getfixturevalue(served)
    client = holder(shop, scope)
    stream = client.events(tail=0)
    live = later(ag_ui, client)
    approval = shop.until_ask()
    waiting = later(client.submit, "r1", "refund", wait=True)
    seen = all_reads(client)
    seen.append(client.post("/answer", id=approval["id"], answer="?").text)
    joined = later(ag_ui, client)
    shop.post("/answer", id=approval["id"], answer="SECRET-verdict").raise_for_status()
    question = until(lambda: [ask for ask in shop.status()["asks"] if "of" in ask], "the user is asked")[0]
    seen += [*all_reads(client), live.result(HANG_S).text, joined.result(HANG_S).text]
    resume = [{"interruptId": question["id"], "status": "resolved", "payload": "visa"}]
    ending = ag_ui(client, resume=resume)
    stream.until("run_end", state="failed")
    seen += [ending.text, ag_ui(client).text, waiting.result(HANG_S).json(), stream.events, *all_reads(client)]
    text = json.dumps(seen)
    if scope == "chat read":  # The same walk does find each marker, for a token that may see it.
        assert [place for place in (*PLACES, "prompt", "reason") if f"SECRET-{place}" not in text] == []
        return
    assert "SECRET" not in text and "tool" not in text.lower() and "thinking" not in text
    assert stream.text().startswith("Let me look.One moment.")
    assert events_in(live.result())[-1]["outcome"]["interrupts"][0]["metadata"] == question
    assert events_in(ending)[-1] == {"type": "RUN_ERROR", "message": "The turn is failed.", "code": "failed"}
    assert waiting.result().json()["turn"] == {"state": "failed"}
    entries = client.http.get("/entries").json()["entries"]
    assert entries == stream.entries()
    assert [entry["model"][0] for entry in entries if "model" in entry][:2] == [
        {"role": "user", "content": "refund"},
        {"role": "assistant", "content": [{"type": "text", "text": "Let me look."}], "stopReason": "stop"},
    ]
    assert [entry["data"] for entry in entries if entry["kind"] == "door.ask"] == [
        {"phase": "requested", **question},
        {"phase": "resolved", "id": question["id"], "of": "user", "answer": "visa"},
    ]


def test_what_is_added_later_is_hidden_until_it_is_listed():
    turn = {"requestId": "r1", "state": "failed"}
    entries = [
        {"id": 1, "kind": "door.turn", "at": 1, "data": {**turn, "traceback": "SECRET"}, "trace": "SECRET"},
        {"id": 2, "kind": "door.new", "at": 1, "data": "SECRET"},
        {
            "id": 3,
            "kind": "pi.user",
            "at": 1,
            "model": [{"role": "user", "content": [{"type": "new", "text": "SECRET"}]}],
        },
    ]
    shown = [json.loads(entry) for entry in CHAT.entries([json.dumps(entry).encode() for entry in entries])]
    assert [entry.get("data") or entry["model"] for entry in shown] == [turn, [{"role": "user", "content": []}]]
    assert "SECRET" not in str(shown) and CHAT.events(['{"type":"new","text":"SECRET"}']) == []
    assert CHAT.status({"run": "a", "held": [turn], "new": "SECRET"}) == {"run": "a"}
    assert CHAT.record({"answer": {"text": "hi", "new": "SECRET"}}) == {"answer": {"text": "hi"}}
    assert CHAT.snapshot({"new": "SECRET"}) == {}


def test_a_hooks_failure_is_reported_without_its_message(serve, holder):
    door = serve(token=ROOT)
    chat = holder(door, "chat")
    replies = [chat.submit("r1", "raise"), chat.submit("r1", "raise", wait=True), ag_ui(chat, "r1", "raise")]
    assert [outcome(reply) for reply in replies] == [(500, "FAILED", "FAILED")] * 3
    assert "broke" not in str([reply.text for reply in replies] + all_reads(chat))
    assert "broke" in holder(door, "read").request("r1")["message"]
    assert "requestId is missing" in chat.post("/submit", content="hi").text


async def test_why_a_run_cannot_open_is_told_only_to_those_who_may_read_any_run():
    instance = Instance(RunSpec("", Options()))
    instance.fail(AppError("SECRET"))
    async with httpx.AsyncClient(transport=httpx.ASGITransport(DoorApp(instance, Guard((ROOT,), ())))) as client:
        for token, told in (
            (ROOT, True),
            (signed(run="*"), True),
            (signed(), False),
            (signed(run="*", scope="chat"), False),
        ):
            reply = await client.get("http://door/status", headers={"Authorization": f"Bearer {token}"})
            assert (outcome(reply), "SECRET" in reply.text) == ((503, "UNAVAILABLE", None), told)


def test_a_half_streamed_answer_goes_on_where_the_snapshot_left_it(serve, holder):
    door = serve(token=ROOT)
    door.submit("r1", "work")
    door.emit(delta("hm", "thinking_delta"), delta("Hel", index=1))
    until(lambda: "Hel" in str(door.events().snapshot), "the text is streamed")
    stream = holder(door, "chat").events()
    door.emit(delta("hm", "thinking_delta"), delta("lo", index=1))
    assert stream.snapshot["generation"]["message"]["content"] == [{"type": "text", "text": "Hel"}]
    assert stream.until("message_update")["changes"] == [{"type": "text_delta", "contentIndex": 0, "delta": "lo"}]
    door.hook.working = False


def test_pages_count_only_what_is_shown(serve, holder):
    async def seed(run):
        for hidden in (1, 205, 0, 3, 1):
            await run.append_message({"role": "user", "content": "hi"})
            for _ in range(hidden):
                await run.append("note", "x" * 3000)

    chat = holder(serve(App(Turns(refund, replay=True), seed), token=ROOT), "chat")
    shown = [1, 3, 209, 210, 214]

    def ids(**query):
        return [entry["id"] for entry in chat.http.get("/entries", params=query).json()["entries"]]

    assert ids() == [entry["id"] for entry in chat.events().snapshot["entries"]] == shown
    for limit in (1, 2, 3, 9):
        for cursor in (0, 3, 4, 209, 214, 215):
            assert ids(after=cursor, limit=limit) == [id for id in shown if id > cursor][:limit]
            assert ids(before=cursor, limit=limit) == [id for id in shown if id < cursor][-limit:]
    snapshot = chat.events(tail=4).snapshot
    assert ids(before=snapshot["before"]) == [1] and [entry["id"] for entry in snapshot["entries"]] == shown[1:]


def test_only_asks_for_the_user_can_be_answered_and_each_answer_names_its_sender(shop, holder, runs):
    chat, approver = holder(shop, "chat", subject="ada"), holder(shop, "approve", subject="grace")
    chat.submit("r1", "refund")
    approval = shop.until_ask()["id"]
    assert chat.status()["asks"] == []
    for client in (chat, holder(shop, "chat read")):
        assert client.post("/answer", id=approval, answer="no").status_code == 403
        for status in ("resolved", "cancelled"):
            assert (
                ag_ui(client, resume=[{"interruptId": approval, "status": status, "payload": "no"}]).status_code == 403
            )
    assert chat.post("/answer", id="ask-0", answer="no").status_code == 404
    assert approver.post("/answer", id=approval, answer="no").status_code == 200
    assert chat.post("/answer", id=approval, answer="no").status_code == 403
    assert chat.post("/answer", id=chat.until_ask()["id"], answer="visa").status_code == 200
    shop.turn("r2")
    assert [each["by"] for each in runs.data("door.ask") if "answer" in each] == ["grace", "ada"]
    assert [each.get("by", "nobody") for each in runs.data("door.input")] == ["ada", "nobody"]


def test_a_hook_is_told_who_sent_an_input(serve, holder):
    door = serve(token=ROOT)
    ag_ui(holder(door, "chat", subject="ada"))
    holder(door, "chat").submit("r2")
    assert [input.by for input in door.hook.inputs] == ["ada", None]


def test_a_chat_token_aborts_open_turns_and_dismisses_none(shop, holder):
    chat = holder(shop, "chat")
    chat.submit("r1", "refund")
    shop.post("/answer", id=shop.until_ask()["id"], answer="no")
    chat.post("/answer", id=chat.until_ask()["id"], answer="visa")
    chat.until_state("r1", "failed")
    chat.submit("r2", "refund")
    chat.submit("r3")
    assert chat.post("/abort", requestId="r1").status_code == 403
    assert [chat.post("/abort", **body).json()["result"] for body in ({"requestId": "r3"}, {})] == ["aborted"] * 2
    assert [chat.request(id)["turn"]["state"] for id in ("r1", "r2", "r3")] == ["failed", "aborted", "aborted"]


def test_each_subject_has_a_quota_of_queued_inputs_that_outlives_the_instance(serve, shop, holder):
    shop.submit("r1", "refund")
    shop.until_ask()
    ada = holder(shop, "chat", subject="ada")
    assert {ada.submit(f"q{n}").status_code for n in range(MAX_CHAT_QUEUED_TURNS)} == {200}
    shop.stop()
    shop = serve(App(Turns(refund, replay=True)), token=ROOT)
    ada = holder(shop, "chat", subject="ada", ttl=600)
    for reply in (ada.submit("over"), ada.submit("over", whenBusy="steer"), ag_ui(ada, "over")):
        assert (outcome(reply), "100 inputs" in reply.text) == ((429, "QUEUE_FULL", None), True)
    others = [ada.submit("q0"), holder(shop, "chat", subject="bob").submit("bob"), shop.submit("root")]
    assert [reply.status_code for reply in others] == [200] * 3
    ada.post("/abort", requestId="q0")
    assert ada.submit("over").status_code == 200


def test_the_quota_covers_the_size_of_the_queued_inputs(shop, holder, monkeypatch):
    monkeypatch.setattr(quota, "MAX_CHAT_QUEUED_BYTES", 1000)
    shop.submit("r1", "refund")
    chat = holder(shop, "chat")
    assert [chat.submit(f"q{n}", "x" * size).status_code for n, size in enumerate((600, 600, 300))] == [200, 429, 200]


async def test_the_client_follows_a_turn_with_a_chat_token(shop):
    async with DoorClient(shop.address, token=make_token(ROOT, run="run", scope="chat")) as client:
        turn, asked = client.stream("refund", request_id="r1"), []
        async for event in turn:
            if "One moment." in str(event.get("changes")) and not asked:
                shop.post("/answer", id=shop.until_ask()["id"], answer="no")
            for ask in event.get("asks", ()):
                asked.append(ask["question"])
                await client.answer(ask["id"], "visa")
    assert (asked, turn.reply["turn"]) == (["Which card?"], {"state": "failed"})


@pytest.mark.parametrize("command", ["send", "chat"])
def test_the_commands_work_with_a_chat_token(shop, runs, command):
    (path := runs.root / "chat-token").touch(0o600)
    path.write_text(make_token(ROOT, run="run", scope="chat"))
    done = cli(command, shop.address, "--token-file", path, *["hi"][: command == "send"], input="hi\n")
    assert (done.returncode, "Hello." in done.stdout) == (0, True), done.stderr
