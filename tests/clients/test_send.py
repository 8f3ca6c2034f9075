import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pidd_serve.cli.main import main
from pidd_serve.client import events
from pidd_serve.run.layout import Layout
from pidd_serve.run.record import read_store
from pidd_serve.store.reads import Reads
from tests.clients.apps import SCRIPTED, token_file
from tests.clients.terminal import Terminal
from tests.support import HANG_S, cli, until
from tests.support.instances import COMMAND, clean_env


@pytest.fixture
def send(capsys, monkeypatch):
    """The command in this process, which spares each case an interpreter's start."""
    monkeypatch.delenv("PIDD_TOKEN_FILE", raising=False)

    def send(*args):
        code = main(["send", *map(str, args)])
        return code, *capsys.readouterr()

    return send


def spawn(*args):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, "send", *map(str, args)], **pipes, text=True, env=clean_env())


def test_standard_output_is_the_answer_alone_and_the_exit_code_says_whether_it_is_done(runs, send):
    secret = token_file(runs)
    door = runs.app(SCRIPTED).start("--token-file", secret, token="open-sesame")
    runs.open_gate("now")
    assert send(runs.dir, "hello") == (0, "hello\n", "")
    assert send(door.address, "hostile", "--token-file", secret)[1] == "a\x1b]0;title\x07\x1b[2J\x9b1m\rb\n"
    for flags in ([], [], ["--no-stream"]):
        assert send(runs.dir, "revise now", "--request-id", "r", *flags) == (0, "the final text\n", "")
    assert runs.notes("passes").count("r") == 1
    code, out, _ = send(runs.dir, "revise now", "--request-id", "r", "--json")
    assert (code, json.loads(out), out.count("\n")) == (0, door.turn("r", "revise now"), 1)

    code, out, error = send(runs.dir, "flaky", "--request-id", "f")
    assert (code, out, error.count("\n")) == (1, "", 1)
    assert "f is failed (no_luck): It \\x1b[31mbroke." in error and "open-sesame" not in error
    runs.open_gate("mended")
    assert "To resume it: " in error and f"pidd-serve resume {runs.dir} f" in error
    door.post("/resume", requestId="f")
    assert send(runs.dir, "flaky", "--request-id", "f") == (0, "flaky\n", "")

    piped = cli("send", runs.dir, "-", input="\ufeffline one\n漢字\n", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (piped.returncode, piped.stdout) == (0, "line one\n漢字\n")
    imported = {line.rpartition("|")[2].strip() for line in piped.stderr.splitlines()}
    assert "httpx" in imported
    assert not imported & {"rich", "uvicorn", "starlette", "pidd_serve.door.instance"}

    for flags, words in [([], "needs a token"), (["--token-file", token_file(runs, "guess", "bad")], "is wrong")]:
        code, out, error = send(door.address, "hello", *flags)
        assert (code, out, error.count("\n")) == (1, "", 1)
        assert words in error and "--token-file" in error


def test_streaming_an_answer_downloads_none_of_the_history(runs, send, monkeypatch):
    runs.start().turn("earlier", "long ago")
    received, decode = [], events.decode
    monkeypatch.setattr(events, "decode", lambda data: received.append(data) or decode(data))
    assert send(runs.dir, "now", "--stream") == (0, "echo: now\n", "")
    assert "echo: now" in "".join(received) and "long ago" not in "".join(received)


def test_a_turn_that_is_queued_asked_and_replayed_after_a_kill_prints_its_answer_once(runs):
    door = runs.app(SCRIPTED).start()
    door.submit("other", "ask Who is there?")
    with spawn(runs.dir, "slow mine", "--no-stream") as sending:
        assert "Who is there?" in sending.stderr.readline()
        door.post("/answer", id=door.until_ask()["id"], answer="me")
        runs.reached("mine")
        door.kill()
        runs.open_gate("mine")
        runs.open_gate("mine-end")
        runs.start()
        assert (sending.wait(HANG_S), sending.stdout.read(), sending.stderr.read()) == (0, "one two three\n", "")


def test_the_answer_streams_to_a_terminal_where_a_wrong_draft_is_erased_and_on_request_to_a_pipe(runs):
    runs.app(SCRIPTED).start()
    with Terminal("send", runs.dir, "revise draft") as terminal:
        terminal.until("and a 漢字 line")
        runs.open_gate("draft")
        assert (terminal.wait(), terminal.screen()) == (0, "the final text")
    with Terminal("send", runs.dir, "slow piped", "--request-id", "left") as terminal:
        terminal.until("one")
        terminal.type("\x03")
        assert terminal.wait() == 130 and b"--request-id left" in terminal.output
    with spawn(runs.dir, "slow piped", "--request-id", "left", "--stream") as sending:
        assert sending.stdout.read(4) == "one "
        runs.open_gate("piped")
        runs.open_gate("piped-end")
        assert sending.communicate(timeout=HANG_S) == ("two three\n", "")


def test_a_pipe_gets_no_draft_that_proves_wrong(runs):
    runs.app(SCRIPTED).start()
    with spawn(runs.dir, "revise draft") as sending:
        until(lambda: read_store(Layout(runs.dir), Reads.partial_pieces), "the draft is stored")
        runs.open_gate("draft")
        assert sending.communicate(timeout=HANG_S) == ("the final text\n", "")


@pytest.mark.parametrize("page", [b"<html>", b"{}"])
def test_a_server_that_is_no_door_gives_one_line(send, page):
    class Page(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + page)

    with HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        code, out, error = send(f"127.0.0.1:{server.server_port}", "hello")
    assert (code, out, error.count("\n")) == (2, "", 1) and "is not a door" in error


def test_a_bad_target_or_an_absent_door_gives_one_line(send, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for target, exit_code, words in [
            (f"http://{address}", 1, "Connection refused"),
            (f"unix:{tmp_path}/no.sock", 1, "No such file"),
            (tmp_path, 2, "no run in"),
            (tmp_path / "nowhere", 2, "not a directory"),
            ("", 2, "not a directory"),
            ("unix:", 2, "not a directory"),
            (f"ftp://{address}", 2, "http://"),
            ("http://", 2, "a host"),
            ("http://[::1", 2, "a host"),
            ("http://127.0.0.1:99999", 2, "65535"),
            (f"http://me:hunter2@{address}", 2, "--token-file"),
        ]:
            code, out, error = send(target, "hello", "--retry-for", "0")
            assert (code, out, error.count("\n")) == (exit_code, "", 1), target
            assert words in error and "hunter2" not in error
