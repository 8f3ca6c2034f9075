"""`--exec`. The command is `sh`, so each input is the script of its own turn."""

import os
import shlex
import sys

import pytest

from pidd_serve.harnesses.exec import exec_app
from pidd_serve.limits import MAX_VALUE_BYTES
from tests.harnesses.support import KEY, answer, ending, said, served, start
from tests.support import HANG_S, Client, is_alive, until
from tests.support.files import contents
from tests.support.tools import need

# With no exec, during which a process shows no mark.
ESCAPE = "import os, time; pid = os.fork(); print(os.setpgid(pid, pid) or pid) if pid else time.sleep(600)"
# It leaves one process in its group and one outside it, and says which.
LINGER = f"""
sleep 600 & echo $! >> ../../pids.notes
{shlex.join([sys.executable, "-Sc", ESCAPE])} >> ../../pids.notes
"""
# It hangs on its first run only.
HANG_ONCE = f"echo run >> ../../ran.notes; [ -e hung ] && echo again && exit; touch hung; {LINGER} printf half; wait"


def sh():
    return exec_app(["sh"], replay=False)


def lingering(runs):
    return [pid for pid in map(int, runs.reached("pids", 2)) if is_alive(pid)]


def hang(runs, door):
    stream = door.events()
    door.submit("r1", HANG_ONCE)
    stream.until_text("half")
    stream.close()
    assert len(lingering(runs)) == 2


def test_any_text_goes_in_on_stdin_and_comes_back_unchanged(runs):
    door = start(runs, "--exec", "cat")
    texts = ["a\0b\ud800c", "plain", "", "é\u2028\r\n😀 $(touch x) \\n\n", "€\udfff" * 300_000]
    for number, text in enumerate(texts):
        assert answer(door, f"r{number}", text) == text
    assert [entry["content"] for entry in runs.data("door.input")] == texts
    assert said(runs) == [("stop", text) for text in texts]
    assert door.status()["harness"] == "exec"


def test_output_is_streamed_while_the_command_runs_in_work(runs):
    with served(runs, sh()) as door:
        stream = door.events()
        door.submit("r1", r"pwd -P; printf '\303'; until [ -e go ]; do sleep 0.01; done; printf '\251 \377'")
        stream.until_text("\n")
        assert stream.text() == f"{os.path.realpath(runs.dir)}/work\n"
        (runs.dir / "work" / "go").touch()
        stream.until("run_end")
        assert said(runs) == [("stop", stream.text())]
        assert stream.text().endswith("\né \ufffd")


def test_a_turn_ends_with_its_command_whatever_is_left_on_its_pipes(runs):
    door = start(runs, "--exec", "sh")
    assert answer(door, "r1", f"head -c 10000000 /dev/zero >&2; {LINGER} echo done") == "done\n"
    assert lingering(runs) == []
    assert answer(door, "r2", "yes >&2 & echo flooded") == "flooded\n"
    assert answer(door, "r3", "echo unread; exit\n" + "#" * 1_000_000) == "unread\n"
    assert answer(door, "r4", "echo closed; exec >&- 2>&-; sleep 0.05; touch late") == "closed\n"
    assert (runs.dir / "work" / "late").exists()


def test_a_variable_that_no_shell_could_name_reaches_the_command(runs, monkeypatch):
    monkeypatch.setenv("app.run-mode", "test")
    with served(runs, exec_app(["printenv", "app.run-mode"], replay=False)) as door:
        assert answer(door, "r1", "") == "test\n"


def test_turns_leave_no_descriptor_behind(runs):
    with served(runs, sh()) as door:
        answer(door, "first", "true")
        before = len(os.listdir("/dev/fd"))
        for number in range(5):
            door.turn(f"r{number}", f"sleep 600 & exit {number}")
        until(lambda: len(os.listdir("/dev/fd")) <= before, "the descriptors are closed")


def test_a_failure_gives_the_exit_code_and_the_end_of_stderr(runs):
    with served(runs, sh()) as door:
        state, reason, message = ending(door, "r1", "printf partial; seq 100000 >&2; exit 3")
        assert (state, reason) == ("failed", "error")
        assert "exited with code 3" in message and message.endswith("99999\n100000") and len(message) < 5000
        assert said(runs) == [("error", "partial")]
        (runs.dir / "work").rmdir()
        assert "Cannot start sh" in ending(door, "r2", "true")[2]


def test_output_over_the_limit_fails_the_turn_and_not_the_instance(runs, monkeypatch):
    monkeypatch.setattr("pidd_serve.harnesses.exec.MAX_VALUE_BYTES", 100_000)
    with served(runs, sh()) as door:
        assert len(answer(door, "r1", "yes | head -c 100000")) == 100_000
        state, _, message = ending(door, "r2", "yes")
        assert state == "failed" and f"{MAX_VALUE_BYTES >> 20} MiB" in message
        assert answer(door, "r3", "echo fine") == "fine\n"


def test_output_that_pauses_on_a_keys_first_letter_is_shown_whole(runs, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", KEY)
    monkeypatch.setattr("pidd_serve.harnesses.exec.PAUSE_S", 0.01)
    with served(runs, sh()) as door:
        stream = door.events()
        door.submit("r1", "printf yes; sleep 600")
        stream.until_text("yes")
        stream.close()


def test_an_abort_kills_the_command_and_all_that_it_started(runs):
    with served(runs, sh()) as door:
        hang(runs, door)
        assert door.post("/abort").json() == {"result": "aborted"}
        assert answer(door, "r2", "echo next") == "next\n"
        assert lingering(runs) == []
        assert said(runs)[0] == ("aborted", "half")


def test_a_silent_command_stalls(runs):
    with served(runs, sh(), stall_timeout=0.1) as door:
        assert ending(door, "r1", "sleep 600")[:2] == ("failed", "stalled")


def test_a_command_that_only_logs_counts_as_alive(runs, monkeypatch):
    signs = []
    monkeypatch.setattr("pidd_serve.Turn.alive", lambda t: signs.append(t.request_id))
    with served(runs, sh()) as door:
        assert (answer(door, "r1", "true"), answer(door, "r2", "echo . >&2")) == ("", "")
    assert signs == ["r2"]


@pytest.mark.parametrize(("cut", "reason"), [("kill", "process_lost"), ("stop", "server_shutdown_interrupted")])
def test_a_cut_command_is_held_until_a_person_resumes_it(runs, cut, reason):
    door = start(runs, "--exec", "sh", "--drain-timeout", "0")
    hang(runs, door)
    door.submit("r2", "echo queued")
    getattr(door, cut)()

    door = start(runs, "--exec", "sh")
    assert answer(door, "r2", "echo queued") == "queued\n"
    turn = door.request("r1")["turn"]
    assert (turn["state"], turn["reason"], len(runs.notes("ran")), lingering(runs)) == ("held", reason, 1, [])
    if cut == "kill":
        assert turn["processLoss"]["localCheck"] == "found_alive"
    door.post("/resume", requestId="r1")
    assert answer(door, "r1", HANG_ONCE) == "again\n"


@pytest.mark.parametrize(("cut", "reason"), [("kill", "process_lost"), ("stop", "server_shutdown_interrupted")])
def test_with_replay_a_cut_command_runs_again(runs, cut, reason):
    door = start(runs, "--exec", "sh", "--replay", "--drain-timeout", "0")
    hang(runs, door)
    getattr(door, cut)()

    door = start(runs, env={"PIDD_EXEC": "sh", "PIDD_REPLAY": "1"})
    assert answer(door, "r1", HANG_ONCE) == "again\n"
    retry = next(turn for turn in runs.data("door.turn") if "lane" in turn)
    assert (retry["reason"], retry["lane"], retry["serverRestarts"]) == (reason, "server_restart", 1)
    assert lingering(runs) == []


@pytest.mark.parametrize(("replay", "state", "lane"), [(False, "held", None), (True, "waiting", "transient_failure")])
def test_a_command_that_dies_under_a_live_instance_is_a_lost_process(runs, replay, state, lane):
    with served(runs, exec_app(["sh"], replay=replay)) as door:
        door.submit("r1", "echo dying >&2; kill -9 $$")
        turn = door.until_state("r1", state)
        assert (turn["reason"], turn.get("lane")) == ("process_lost", lane)
        assert "signal 9" in turn["message"] and turn["message"].endswith("dying")
        assert (turn["processLoss"]["controllerReplaced"], turn["processLoss"]["retryEligible"]) == (False, replay)


@pytest.mark.parametrize("given", [False, True])
def test_on_tcp_there_is_a_token_and_neither_it_nor_a_key_is_ever_shown(runs, given):
    token_file = runs.root / "given" if given else runs.dir / "token"
    env = {"ACME_API_KEY": KEY, "PIDD_MAX_BODY": "1MiB", "INVOCATION_ID": "1", "PLAIN": "kept"}
    if given:
        token_file.touch(0o600)
        token_file.write_text("a-token-of-our-own-choosing\n")
        env |= {"PIDD_TOKEN_FILE": str(token_file), "COPY": "Bearer a-token-of-our-own-choosing"}
    instance = runs.start("--exec", "sh", env=env)
    assert instance.submit("r0", "true").status_code == 401
    assert str(token_file) in instance.log()
    token = token_file.read_text().strip()
    door = Client(instance.address, token)
    stream = door.events()

    names = answer(door, "r1", "env > seen; env | cut -d= -f1").split()
    assert {"ACME_API_KEY", "PLAIN"} <= set(names) and not {"PIDD_MAX_BODY", "INVOCATION_ID", "COPY"} & set(names)
    assert KEY in (runs.dir / "work" / "seen").read_text()
    halves = 'printf %.12s "$ACME_API_KEY"; sleep 0.05; echo "$ACME_API_KEY" | cut -c13-'
    assert answer(door, "r2", f"{halves}; cat {token_file}; printf sk-") == "[masked]\n[masked]\nsk-"
    assert ending(door, "r3", f"({halves}) >&2; exit 1")[2].endswith("\n[masked]")

    stream.until("run_end", requestId="r3")
    shown = str(stream.events) + instance.log() + str(contents(runs.dir / "store"))
    assert KEY[:12] not in shown and token not in shown


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_command_cannot_read_its_instances_proc_entry(runs):
    # Root may read any entry, so the instance becomes another user, with only the right to read our files.
    as_nobody = [
        *("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"),
        *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
    ]
    runs.root.chmod(0o777)
    door = start(runs, "--exec", "sh", wrapper=as_nobody if os.getuid() == 0 else ())
    script = "for pid in $$ $PPID; do head -c 1 /proc/$pid/environ >/dev/null && echo read || echo refused; done; id -u"
    own, instances, user = answer(door, "r1", script).split()
    assert (own, instances) == ("read", "refused") and user != "0"


@pytest.mark.skipif(sys.platform != "linux" or os.getuid() != 0, reason="only root can read the entry at all")
def test_a_command_of_root_finds_no_key_in_the_proc_entries_of_its_instance_and_supervisor(runs):
    door = start(runs, "--exec", "sh", command="supervise", env={"SOME_API_KEY": KEY, "PLAIN": "kept"})
    # In capitals, or the mask would hide a leak.
    seen = answer(door, "r1", f"cat /proc/$PPID/environ /proc/{door.pid}/environ | tr a-z A-Z")
    assert seen.count("PLAIN=KEPT") == 2 and KEY.upper() not in seen
    assert answer(door, "r2", "printf $SOME_API_KEY | tr a-z A-Z") == KEY.upper()


def test_a_turn_that_a_drain_reaches_first_leaves_its_command_to_the_next_instance(runs):
    runs.app("""
        from pidd_serve.harnesses.exec import ExecHarness

        async def turn(t):
            await gate("before")
            return await ExecHarness(["sh"], replay=False)(t)

        app = App(Turns(turn, replay=True))
    """)
    door = runs.start("--drain-timeout", HANG_S)
    door.submit("r1", "echo run >> ../../ran.notes; echo done")
    runs.reached("before")
    door.process.terminate()
    until(lambda: door.submit("r1", "other").status_code == 503)
    runs.open_gate("before")
    assert (door.wait(), runs.notes("ran")) == (0, [])
    runs.start().until_state("r1", "done")
    assert runs.notes("ran") == ["run"]


@pytest.mark.parametrize("sandbox", ["on", "off"] if sys.platform == "linux" else ["off"])
def test_output_that_comes_just_after_the_exit_is_kept(runs, monkeypatch, sandbox):
    monkeypatch.setattr("pidd_serve.harnesses.child.LATE_OUTPUT_S", HANG_S)  # The end of the pipe ends the wait.
    with served(runs, exec_app(["bash"], replay=False), sandbox=sandbox) as door:
        assert answer(door, "r1", "exec > >(sleep 0.1; tee log); echo hello; exit") == "hello\n"
        assert ending(door, "r2", "exec 2> >(sleep 0.1; cat >&2); echo why >&2; exit 1")[2].endswith("\nwhy")


@pytest.mark.real
def test_git_waits_for_no_editor(runs, monkeypatch):
    monkeypatch.setenv("GIT_EDITOR", "sleep 600;")
    git = f"{need('git')} -c user.name=Ada -c user.email=ada@example.com -c 'core.editor=sleep 600;'"
    with served(runs, sh()) as door:
        assert "empty commit message" in ending(door, "r1", f"git init -q; {git} commit --allow-empty")[2]
