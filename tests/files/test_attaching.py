"""Attached files, and what each scope may do with files."""

import pytest

from pidd_serve import App, StepFailed, Turns, make_token
from pidd_serve.door import files as door_files
from pidd_serve.http import capacity, files
from pidd_serve.limits import MAX_ATTACHMENTS
from tests.files.support import attaching, outcome_of
from tests.host.hosts import refusal


def test_an_input_attaches_files_that_exist_and_stays_a_duplicate_when_they_have_gone(lone):
    door = lone.door
    door.http.put("/files/d/f", content="x")
    (lone.work / "out").symlink_to("/etc/hostname")
    for paths in (
        ["missing"],
        ["d"],
        [""],
        ["../x"],
        ["/etc/hostname"],
        ["out"],
        ["\ud800"],
        [1],
        ["d/f"] * (MAX_ATTACHMENTS + 1),
    ):
        assert refusal(door.submit("r", attaching(*paths))) == (400, "BAD_REQUEST"), paths
    reply = door.turn("r", attaching("d/f"))
    assert reply["answer"]["text"] == "said see ['d/f']"
    door.http.delete("/files/d/f")
    assert door.turn("r", attaching("d/f")) == reply


def test_each_scope_gets_what_it_may(place):
    place.door.http.put("/files/uploads/f", content="x")
    for scope, get in (("read", 200), ("approve", 200), ("signal monitor", 403)):
        http = place.scoped(scope).http
        found = [http.request(method, "/files/uploads/f").status_code for method in ("GET", "PUT", "DELETE")]
        assert found == [get, 403, 403], scope
    other_run = make_token(place.token, run="other", scope="chat read")
    for method in ("GET", "PUT", "DELETE"):
        assert outcome_of(place.begin(method, "/files/uploads/g", "wrong"))[0] == 401
        assert outcome_of(place.begin(method, "/files/uploads/g", other_run))[0] == 403


def test_chat_uploads_only_new_files_attaches_only_those_and_sees_only_what_is_attached(place):
    root, ada, bob = place.door, place.scoped("chat", "ada"), place.scoped("chat", "bob")
    for name in ("secret", "uploads/roots", "report"):
        root.http.put(f"/files/{name}", content=name)
    (place.work / "uploads/up").symlink_to("..")
    (place.work / "uploads/dangling").symlink_to("../new")
    for path in ("new", "uploadsx/a", "uploads"):
        assert ada.http.put(f"/files/{path}").status_code == 403
    assert ada.http.put("/files/uploads/a", content="mine").is_success
    for path in ("a", "roots", "up/new", "dangling"):
        assert ada.http.put(f"/files/uploads/{path}", content="again").status_code == 409, path
    assert not (place.work / "new").exists() and ada.http.delete("/files/uploads/a").status_code == 403
    for path in ("", "uploads", "secret", "missing", "uploads/a", "uploads/roots"):
        assert ada.http.get(f"/files/{path}").status_code == 403, path
    for path in ("secret", "missing", "uploads/roots", "uploads/up/secret"):
        assert ada.submit("r", attaching(path)).status_code == 403, path
    assert bob.submit("r", attaching("uploads/a")).status_code == 403

    ada.turn("r", attaching("./uploads/a"))
    assert bob.http.get("/files/uploads/a").text == "mine"
    assert ada.turn("answer", "attach report")["answer"]["files"] == ["report"]
    assert ada.http.get("/files/report").text == "report"
    (place.work / "report").unlink()
    (place.work / "report").symlink_to("secret")
    assert ada.http.get("/files/report").status_code == 403

    # A path that the root token has put other content at is no longer the chat's.
    assert ada.http.put("/files/uploads/b", content="1234").is_success
    root.http.put("/files/uploads/b", content="5678")
    assert ada.submit("again", attaching("uploads/b")).status_code == 403
    root.http.put("/files/uploads/a", content="ours")
    assert ada.http.get("/files/uploads/a").status_code == 403
    (place.work / "report").unlink()
    root.http.put("/files/report", content="corrected")
    assert ada.http.get("/files/report").text == "corrected"
    root.http.delete("/files/report")
    root.http.put("/files/report", content="ours")
    assert ada.http.get("/files/report").status_code == 403


def test_a_chat_token_has_quotas(lone, monkeypatch):
    monkeypatch.setattr(files, "MAX_CHAT_FILE_BYTES", 6)
    monkeypatch.setattr(door_files, "MAX_CHAT_UPLOADED_BYTES", 10)
    monkeypatch.setattr(door_files, "MAX_CHAT_UPLOADS", 3)
    monkeypatch.setattr(capacity, "MAX_CHAT_UPLOADS_AT_ONCE", 2)
    ada = lone.scoped("chat", "ada").http

    def put(name, size, http=ada):
        return http.put(f"/files/uploads/{name}", content=bytes(size)).status_code

    assert [put("a", 7), put("a", 6), put("b", 5), put("b", 4), put("c", 0), put("d", 0)] == [
        413,
        200,
        429,
        200,
        200,
        429,
    ]
    assert put("bobs", 6, lone.scoped("chat", "bob").http) == 200
    lone.door.http.delete("/files/uploads/a")
    (lone.work / "uploads/c").unlink()

    # Each of two uploads fits when it begins, and only one when they end.
    token = ada.headers["authorization"].split()[1]
    both = [
        lone.begin("PUT", f"/files/uploads/{name}", token, content_length=4, expect="100-continue") for name in "xy"
    ]
    assert all(b"100 Continue" in each.sock.recv(100) for each in both)
    assert "at a time" in ada.put("/files/uploads/z").json()["message"]
    for each in both:
        each.send(b"1234")
    assert sorted(outcome_of(each)[0] for each in both) == [200, 429]


@pytest.mark.parametrize("ending", ["text", "streamed", "nothing", "appended"])
def test_an_attachment_reaches_the_answer_once_over_a_restart(serve, runs, ending):
    async def turn(t):
        async def make():
            (t.run.work / "out.txt").write_text("made")
            await t.attach("inner", t.run.work / "out.txt")
            await t.attach("again", "out.txt")

        await t.step("make", make)
        for name in ("missing", "../store/run.sqlite", "."):
            with pytest.raises(StepFailed):
                await t.attach(name, name)
        await t.ask("go", "Go?")
        if ending == "streamed":
            t.stream("here")
        elif ending == "appended":
            await t.append_message("answer", {"role": "assistant", "content": "here"})
        return "here" if ending == "text" else None

    door = serve(App(Turns(turn, replay=True)))
    door.submit("r")
    ask = door.until_ask()
    door.stop()
    door = serve(App(Turns(turn, replay=True)))
    door.post("/answer", id=ask["id"], answer=True)
    answer = door.turn("r")["answer"]
    assert answer["text"] == ("" if ending == "nothing" else "here")
    assert answer["files"] == ["out.txt"]
    door.stop()
    assert serve(App(Turns(turn, replay=True))).turn("r")["answer"] == answer
    assert [block for block in runs.messages()[-1]["content"] if block["type"] == "file"] == attaching("out.txt")[1:]


def test_a_steer_gets_the_files_of_the_answer_that_its_turn_has_appended(serve):
    async def turn(t):
        (t.run.work / "out.txt").write_text("made")
        await t.ask("go", "Go?")
        await t.steers()
        await t.attach("file", "out.txt")
        await t.append_message("answer", {"role": "assistant", "content": "here"})

    door = serve(App(Turns(turn, replay=True)))
    door.submit("r")
    ask = door.until_ask()
    door.submit("steer", whenBusy="steer")
    door.post("/answer", id=ask["id"], answer=True)
    answer = door.turn("r")["answer"]
    assert answer["files"] == ["out.txt"] and door.turn("steer", whenBusy="steer")["answer"] == answer
