"""`send`, `chat`, `status`, `log` and `check`, given a host or one of its runs."""

import json
import re
import select
import shutil
import signal
import subprocess

import pytest

from pidd_serve.cli.main import main
from pidd_serve.host.outside import open_failures
from tests.host.hosts import DESK, QUICK_PARKS, Host
from tests.support import HANG_S
from tests.support.instances import COMMAND, clean_env, cli

pytestmark = pytest.mark.slow


def without_commands(told):
    return re.sub(r"(to \w+ it:) .*", r"\1", told)


@pytest.fixture
def command(capfd):
    def run(*words, code=0):
        capfd.readouterr()
        found, (out, err) = main(list(map(str, words))), capfd.readouterr()
        assert found == code, err
        return err if code else out

    return run


def start(runs, unix=False):
    """A host, and a function that gives the arguments which name a run by its address."""
    host = Host(runs.app(DESK), *QUICK_PARKS, *(["--listen", f"unix:{runs.root}/host.sock"] if unix else []))
    return host, lambda name: (f"{host.address}/runs/{name}", "--token-file", host.root / "token-file")


@pytest.mark.parametrize("unix", [False, True])
def test_send_and_chat_create_a_run_from_its_directory_or_its_address(runs, command, unix):
    host, url = start(runs, unix)
    assert cli("send", host.root / "runs/ada", "one").stdout == "v1: one\n"
    assert command("send", *url("bob"), "two") == "v1: two\n"
    assert command("send", f"{host.root}/runs/bob/", "three") == "v1: three\n"
    chatted = cli("chat", host.root / "runs/cy", input="hi\nask\nyes\n")
    assert chatted.returncode == 0 and "v1: hi" in chatted.stdout and "[ask] Go?" in chatted.stdout, chatted
    assert host.states() == dict.fromkeys(["ada", "bob", "cy"], "idle")
    assert "runs/NAME" in command("send", host.root, "hi", code=2)
    assert "run's name" in command("send", host.root / "runs/a b", "hi", code=2)
    host.http.delete("/runs/bob")
    assert "deleted" in command("send", host.root / "runs/bob", "hi", code=1)


def test_a_run_is_listed_as_broken_by_the_time_that_a_client_hears_of_it(runs, command):
    host, _ = start(runs)
    for number in range(10):
        (runs.root / f"run{number}.refused").touch()
        assert host.run(f"run{number}").submit("r1").status_code == 503
        assert host.root / f"runs/run{number}" in open_failures([f"{host.root}/runs/run{number}"])
    assert len(command("status", "--json", host.root, "--state", "broken").splitlines()) == 10


def test_status_and_check_take_a_whole_host_and_agree_with_its_list(runs, command):
    host, url = start(runs)
    for name, text in {"ada": "ask", "bob": "fail", "cy": "hi", "dan": "sleep 900", "eve": "hi", "old": "hi"}.items():
        assert host.http.post(f"/runs/{name}/submit", json={"requestId": "r1", "content": text}).is_success
    host.http.delete("/runs/old")
    host.until_parked()
    (runs.root / "eve.refused").touch()
    assert host.http.get("/runs/eve/status").status_code == 503
    expected = {"ada": "asking", "bob": "failed", "cy": "idle", "dan": "sleeping", "eve": "broken"}
    opened, by_url = host.opened(), (host.address, *url("")[1:])

    def states(*words):
        return {run["run"]: run["state"] for run in map(json.loads, command("status", "--json", *words).splitlines())}

    assert states(host.root) == states(*by_url) == host.states() == expected
    for target in ((host.root,), by_url):
        assert states(*target, "--state", "failed,asking") == {"ada": "asking", "bob": "failed"}
        table = command("status", *target)
        assert re.search(r"^ada .* asking +1 +0 ", table, re.M) and re.search(r"^eve .*no database", table, re.M)
    assert states(*url("dan")) == states(host.root / "runs/dan") == {"dan": "sleeping"}
    assert "--token-file" in command("status", host.address, code=1)
    assert command("check", host.root).count(": ok ") == 5 and host.opened() == opened

    host.process.stop()
    shutil.rmtree(host.root / "runs/cy")
    for words in (("check", host.root), ("log", host.root / "runs/cy")):
        assert "has gone" in command(*words, code=65)
    listed = cli("status", host.root, "--state", "broken", "--json")
    assert listed.returncode == 65 and json.loads(listed.stdout)["run"] == "cy"


@pytest.mark.parametrize("unix", [False, True])
def test_log_wakes_nothing_and_its_commands_work_as_printed(runs, command, unix):
    host, url = start(runs, unix)
    dir = host.root / "runs/ada"
    command("send", dir, "fail", code=1)
    host.http.post("/runs/ada/submit", json={"requestId": "r2", "content": "ask"})
    host.until_parked()
    opened, told = host.opened(), command("log", dir)
    by_url = command("log", *url("ada"))
    # The commands that it prints name the run as it was named to it.
    assert without_commands(by_url) == without_commands(told) and url("ada")[0] in by_url
    assert command("log", *url("ada"), "--json") == command("log", dir, "--json")
    assert host.opened() == opened

    following = [*COMMAND, "log", *url("ada"), "--follow"]
    with subprocess.Popen(following, stdout=subprocess.PIPE, env=clean_env(), bufsize=0) as follower:
        try:
            for verb, key, text in (("answer", "answer", told), ("resume", "turn", by_url)):
                printed = re.search(f"to {verb} it: (.*)", text)[1]
                assert key in json.loads(subprocess.check_output(f"{printed} --json", shell=True, env=clean_env()))
            host.until_parked()
            whole, seen = command("log", *url("ada")).encode(), b""
            while len(seen) < len(whole) and select.select([follower.stdout], [], [], HANG_S)[0]:
                seen += follower.stdout.read(65536) or pytest.fail("it has exited")
            assert seen == whole
        finally:
            follower.send_signal(signal.SIGINT)
    assert follower.returncode == 0


def test_a_run_that_is_served_by_itself_while_its_host_is_down_is_found_there(runs, command):
    host, _ = start(runs)
    command("send", dir := host.root / "runs/ada", "one")
    host.process.stop()
    assert "Cannot reach" in command("send", dir, "two", "--retry-for", "0", code=1)
    runs.start(dir=dir)
    assert command("send", dir, "two") == "v1: two\n"
