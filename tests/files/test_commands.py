"""`answer`, `resume`, `abort` and `send --attach`."""

import json
import re
import subprocess

import pytest

from pidd_serve.limits import MAX_HELD_SHOWN
from tests.host.hosts import Host
from tests.support import HANG_S
from tests.support.instances import cli

pytestmark = pytest.mark.slow

ASKING = """
async def turn(t):
    if t.text == "hold" and not (HERE / "mended.open").exists():
        raise EffectInterrupted("pay")
    if t.text == "fail":
        raise TurnFailed("effect_interrupted")
    note("ran", f"{t.run.id} {t.request_id}")
    if t.text.startswith("ask"):
        return repr(await t.ask("go", "Go?", choices=t.text.split()[1:] or None))

app = App(Turns(turn, replay=True))
"""


def test_answer_takes_json_or_text(runs):
    door = runs.app(ASKING).start()
    cases = [
        ("ask", ["true"], True),
        ("ask", ["да, так"], "да, так"),
        ("ask", ["5", "--text"], "5"),
        ("ask 1 2", ["2"], "2"),
    ]
    for number, (content, words, expected) in enumerate([*cases, ("ask", ["-1"], -1), ("ask", ['{"a": 1}'], {"a": 1})]):
        door.submit(f"r{number}", content)
        assert cli("answer", runs.dir, door.until_ask()["id"], *words).returncode == 0
        assert door.turn(f"r{number}", content)["answer"]["text"] == repr(expected)
    refused = cli("answer", door.address, "ask-0", "x")
    assert refused.returncode == 1 and "no ask with the id" in refused.stderr


def test_abort_and_resume_name_a_turn_whatever_its_id(runs):
    door = runs.app(ASKING).start()
    door.turn("--held", "hold")
    door.turn("failed", "fail")
    door.submit("asking", "ask")
    assert json.loads(cli("abort", runs.dir, "failed", "--json").stdout) == {"result": "aborted"}
    assert door.until_ask() and cli("abort", runs.dir).stdout == "aborted\n"
    assert [cli("abort", runs.dir, id).returncode for id in ("failed", "mistyped")] == [0, 1]
    assert [cli("resume", runs.dir, *words).returncode for words in ([], ["failed"], ["x", "--reason", "y"])] == [
        2,
        1,
        2,
    ]
    runs.open_gate("mended")
    command = re.search("to resume it: (.*)", cli("log", runs.dir).stdout)[1]
    subprocess.run(["sh", "-c", command], check=True, timeout=HANG_S, cwd="/")
    door.until_state("--held", "done")
    door.submit("last", "ask")
    door.until_ask()
    assert cli("answer", runs.dir, "--text", "--", door.until_ask()["id"], "--x").returncode == 0


def test_resume_by_reason_takes_every_such_turn_of_a_host_in_order(runs):
    host = Host(runs.app(ASKING))
    many = [f"r{number}" for number in range(MAX_HELD_SHOWN + 3)]
    for id in many:
        host.run("ada").turn(id, "hold")
    for name, content in (("bob", "hold"), ("cy", "hold"), ("dee", "fail")):
        host.run(name).turn("r", content)
    runs.open_gate("mended")
    token = "--token-file", host.root / "token"
    none = cli("resume", host.address, "--reason", "restored", *token)
    assert (none.returncode, none.stdout) == (0, "") and "held for effect_interrupted" in none.stderr
    assert cli("resume", host.run("cy").address, "--reason", "effect_interrupted", *token).stdout.startswith("cy: r is")
    assert cli("resume", host.root, "--reason", "effect_interrupted").returncode == 0
    ran = runs.reached("ran", len(many) + 2)
    assert [line.split()[1] for line in ran if line.startswith("ada")] == many and "bob r" in ran
    assert host.run("dee").request("r")["turn"]["state"] == "failed"
    assert "--token-file" in cli("resume", host.address, "--reason", "restored").stderr


def test_send_attaches_files_and_can_be_repeated_with_a_chat_token(runs):
    host = Host(runs)
    (file := runs.root / "счёт 1.txt").write_text("total")
    (token := runs.root / "chat").touch(0o600)
    token.write_text(cli("token", "--token-file", host.root / "token", "--run", "ada", "--scope", "chat").stdout)
    words = "send", f"{host.address}/runs/ada", "look", "--token-file", token, "--request-id", "r", "--attach"
    replies = [json.loads(cli(*words, file, "--json").stdout)["answer"] for _ in range(2)]
    (path,) = replies[0]["files"]
    assert replies[0] == replies[1] and (host.root / "runs/ada/work" / path).read_text() == "total"
    assert path.endswith(file.name) and f"work/{path}" in cli(*words, file).stderr
    assert f'[file "{path}"]' in cli("log", host.root / "runs/ada").stdout
    assert [cli(*words, each).returncode for each in (runs.root / "missing", runs.root)] == [2, 2]
