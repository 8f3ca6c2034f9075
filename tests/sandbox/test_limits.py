"""What a confined child can and cannot do, as this user and as an ordinary one, under `run` and `supervise`."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest

from pidd_serve import App, Turns
from pidd_serve.harnesses.exec import ExecHarness
from tests.harnesses.support import KEY, served, start
from tests.sandbox import probes
from tests.sandbox.support import run, shell, write
from tests.support import Client, Runs, until
from tests.support.tools import missing, need

NOBODY = 65534
# The instance keeps the right to read our files, wherever the project is checked out. Its children lose that.
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
KEEP_READING = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


@pytest.fixture
def public_runs():
    """Runs in a directory that another user can reach, which pytest's own is not."""
    with tempfile.TemporaryDirectory() as root:
        runs = Runs(root)
        yield runs
        runs.close()


@pytest.mark.parametrize(
    ("user", "command"),
    [
        ("this user", "run"),
        pytest.param("this user", "supervise", marks=pytest.mark.real),
        pytest.param("nobody", "run", marks=pytest.mark.real),
        pytest.param("nobody", "supervise", marks=pytest.mark.real),
    ],
)
def test_each_limit_holds_and_none_does_without_the_sandbox(public_runs, user, command):
    runs, root = public_runs, public_runs.root
    if user == "nobody" and os.getuid() != 0:
        missing("root, to become another user")
    become, wrapper = (AS_NOBODY, AS_NOBODY + KEEP_READING) if user == "nobody" else ([], [])
    python = need("/usr/bin/python3") if become else sys.executable
    for name in ("outside/marker", "outside/scratch", "user/marker", "other/token", "other/work/file"):
        write(root / name)
    write(root / "other/store/run.sqlite")
    runs.tampered = True
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(root / "outside.sock"))
    listener.listen()
    if become:
        for path in (root, *root.rglob("*")):
            os.chown(path, NOBODY, NOBODY)
    bystander = subprocess.Popen([*become, "cat"], stdin=subprocess.PIPE)
    markers = {"OUTSIDE": root / "outside", "OTHER": root / "other", "USER_HOME": root / "user", "PYTHON": python}
    markers |= {"TOKEN": runs.dir / "token", "SOCKET": root / "outside.sock", "BYSTANDER": bystander.pid}

    def outcomes(sandbox, tried):
        env = {"HOME": str(root / "user"), "PATH": "/usr/bin:/bin"}
        door = start(runs, "--exec", "sh", "--sandbox", sandbox, command=command, wrapper=wrapper, env=env)
        found = probes.outcomes(run(door, probes.script(tried, **markers)))
        assert door.stop() == 0
        return found

    with listener, bystander:
        forbidden = probes.enforced()
        expected = dict.fromkeys(forbidden, "refused") | dict.fromkeys(probes.ALLOWED, "ok")
        assert outcomes("on", forbidden | probes.ALLOWED) == expected
        assert outcomes("off", forbidden) == dict.fromkeys(forbidden, "ok")


@pytest.mark.real
def test_postgresql_runs_confined(public_runs):
    """It refuses to be root, so it is tested here. Its data directory's lock is a System V segment."""
    runs = public_runs
    programs = next(Path("/usr/lib/postgresql").glob("*/bin"), None) or missing("PostgreSQL's server")
    wrapper = AS_NOBODY + KEEP_READING if os.getuid() == 0 else []
    if wrapper:
        os.chown(runs.root, NOBODY, NOBODY)
    runs.tampered = True
    script = """
        initdb --no-sync -A trust data >&2
        pg_ctl -D data -l log -o "-h '' -k $TMPDIR" start >&2 || cat log
        psql -h "$TMPDIR" -Atc 'select 6 * 7' postgres
        pg_ctl -D data stop >&2
    """
    env = {"HOME": str(runs.root / "user"), "PATH": f"{programs}:/usr/bin:/bin"}
    door = start(runs, "--exec", "sh -e", "--sandbox", "on", wrapper=wrapper, env=env)
    assert run(door, script) == "42\n"
    assert door.stop() == 0


def test_a_file_outside_cannot_be_linked_or_moved_in_or_changed_through_a_descriptor(runs):
    marker, shown = write(runs.root / "marker"), write(runs.root / "shown")
    with shell(runs, allow_read=[shown]) as door:
        assert run(door, f"ln {marker} a; ln {shown} b; mv {marker} c; ls") == ""
        for change in ("os.fchmod(fd, 0o777)", "os.utime(fd, (1, 1))", "os.setxattr(fd, 'user.a', b'b')"):
            code = f"import os; fd = os.open('{shown}', os.O_RDONLY); {change}"
            assert "Permission denied" in run(door, f'{sys.executable} -Sc "{code}"')
        assert "Permission denied" in run(door, f"chmod 777 /proc/self/fd/3 3<{shown}")
        assert run(door, "touch own; chmod 705 /proc/self/fd/3 3<own; stat -c %a own") == "705\n"
    assert marker.exists() and shown.stat().st_mode & 0o777 == 0o600 and shown.stat().st_mtime > 1


def test_a_refused_change_to_the_store_leaves_our_locks_on_it(runs):
    def locks():
        inode = f":{(runs.dir / 'store/run.sqlite').stat().st_ino} "
        return [line.split()[1:] for line in Path("/proc/locks").read_text().splitlines() if inode in line]

    with shell(runs) as door:
        before = locks()
        assert "Permission denied" in run(door, "chmod 0 ../store/run.sqlite")
        assert before and all(lock in locks() for lock in before)


def test_a_door_with_confined_children_has_a_token_on_a_unix_socket_too(runs):
    with shell(runs) as door:
        assert Client(door.address).http.get("/status").status_code == 401
        assert run(door, "echo in") == "in\n"


@pytest.mark.parametrize("network", ["on", "off"])
def test_network_off_leaves_no_kind_of_socket_but_a_childs_own(runs, network):
    with socket.create_server(("127.0.0.1", 0)) as server, shell(runs, network=network) as door:
        address = server.getsockname()
        attempts = {
            "tcp": f"create_connection({address})",
            "udp": f"socket(AF_INET, SOCK_DGRAM).sendto(b'x', {address})",
            "netlink": "socket(AF_NETLINK, SOCK_RAW)",
            "pair": "socketpair()",
        }
        tried = {name: f'{sys.executable} -Sc "from socket import *; {code}"' for name, code in attempts.items()}
        expected = dict.fromkeys(tried, "ok" if network == "on" else "refused") | {"pair": "ok"}
        assert probes.outcomes(run(door, probes.script(tried))) == expected
        if network == "off":
            assert "--network on" in run(door, tried["tcp"])


def test_a_refusal_names_the_flags_and_another_failure_does_not(runs):
    marker = write(runs.root / "marker")
    with shell(runs) as door:
        refused = run(door, f"cat {marker}")
        assert all(flag in refused for flag in ("--allow-read", "--allow-write", "--sandbox off"))
        assert "--" not in run(door, "cat missing")


@pytest.mark.real
def test_a_key_in_the_environment_of_the_containers_init_is_out_of_reach(runs):
    def init_environment(sandbox):
        wrapper = [need("tini"), "-s", "--"]
        door = start(runs, "--exec", "sh", "--sandbox", sandbox, wrapper=wrapper, env={"SOME_API_KEY": KEY})
        said = run(door, f"tr a-z A-Z </proc/{door.pid}/environ")  # In capitals, or the mask would hide a leak.
        door.stop()
        return said

    assert KEY.upper() in init_environment("off")
    assert "Permission denied" in init_environment("on")


@pytest.mark.skipif(os.getuid() != 0, reason="only root owns the system's private files")
def test_roots_child_reads_only_the_public_files_of_the_systems_settings(runs, monkeypatch):
    from pidd_serve.harnesses.sandbox import places

    etc = runs.root / "etc"
    monkeypatch.setattr(places, "_SETTINGS", (str(etc),))
    monkeypatch.setattr(places, "_SYSTEM", (*places._SYSTEM, str(etc)))
    write(etc / "ssh/config", "public\n", 0o644)
    write(etc / "ssh/host_key", "private\n", 0o600)
    write(etc / "keys/inner", "private\n", 0o644).parent.chmod(0o700)
    with shell(runs) as door:
        assert run(door, f"cat {etc}/*/* || true") == "public\n"
        # A file that is replaced, as resolv.conf often is, needs a new rule.
        shutil.move(write(etc / "ssh/draft", "newer\n", 0o644), etc / "ssh/config")
        assert run(door, f"cat {etc}/*/* || true") == "newer\n"


def test_an_app_that_wraps_a_confined_harness_gets_a_token_or_runs_no_command(runs):
    harness = ExecHarness(["sh"], replay=False)
    tucked_away = {"harness": harness}

    async def names_it(t):
        return await (lambda: harness(t))()

    async def hides_it(t):
        return await tucked_away["harness"](t)

    with served(runs, App(Turns(hides_it, replay=False)), sandbox="on") as door:
        assert "--token-file" in run(door, "touch ran") and not (runs.dir / "work/ran").exists()
    with served(runs, App(Turns(names_it, replay=False)), sandbox="on") as door:
        assert Client(door.address).http.get("/status").status_code == 401
        assert run(door, "echo in") == "in\n"


def test_confined_commands_leave_no_thread_or_descriptor_behind(runs):
    def held():
        return len(os.listdir("/proc/self/fd")), [each.name for each in threading.enumerate()].count("pidd-sandbox")

    with shell(runs) as door:
        run(door, "true")
        descriptors, _ = held()
        for _ in range(5):
            assert run(door, "touch file; sleep 600 >/dev/null 2>&1 &") == ""
        until(lambda: held()[0] <= descriptors and not held()[1], "all is given back")
