"""The flags, what a start refuses, and what it says."""

import errno
import os
import sys

import pytest

from pidd_serve import UsageError
from pidd_serve.harnesses.exec import exec_app
from pidd_serve.harnesses.sandbox import landlock, listener, seccomp
from pidd_serve.http.access import check_sandbox
from pidd_serve.options import checked_options
from tests.harnesses.support import start
from tests.sandbox import probes
from tests.sandbox.support import run, shell, write
from tests.support import cli


def check(runs, **options):
    return check_sandbox(runs.dir, exec_app(["sh"], replay=False), checked_options(**{"sandbox": "on", **options}))


def unavailable(*_, **__):
    raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))


def test_the_variables_work_as_the_flags_do_and_the_start_up_line_tells(runs):
    one, two = write(runs.root / "user/my notes", "one\n"), write(runs.root / "two", "two\n")
    env = {"HOME": str(one.parent), "PIDD_SANDBOX": " On", "PIDD_NETWORK": "OFF"}
    door = start(runs, "--exec", "sh", env=env | {"PIDD_ALLOW_READ": "~/my notes: two:"}, cwd=runs.root)
    assert run(door, f"cat '{one}' {two}") == "one\ntwo\n"
    line = next(line for line in door.log().splitlines() if " serving " in line)
    assert "sandbox=exec  network=off" in line


def test_a_refusal_exits_2_and_leaves_no_run(runs):
    done = cli("run", runs.dir, "--exec", "sh", "--sandbox", "on", "--allow-write", runs.root)
    assert done.returncode == 2 and "holds the run's store" in done.stderr and not runs.dir.exists()


def test_settings_that_the_sandbox_could_not_honour_are_refused(runs, monkeypatch):
    runs.tampered = True
    token, other = write(runs.root / "keys/token"), write(runs.root / "more/other/store/run.sqlite").parents[1]
    monkeypatch.setenv("HOME", str(write(runs.root / "users/ada/.profile").parent))
    (shared := runs.root / "shared").mkdir()
    (shared / "link").symlink_to(token.parent)
    refused = [
        ({"allow_read": runs.root / "typo"}, "does not exist"),
        ({"allow_read": token, "token_file": token}, "is a token"),
        ({"allow_read": other / "store"}, "part of a run"),
        ({"allow_write": token.parent, "token_file": token}, "holds the token"),
        ({"token_file": runs.dir / "work/token"}, "holds the token"),
        ({"allow_write": other.parent}, "holds another run"),
        ({"allow_write": "~"}, "covers the home directory"),
        ({"allow_write": shared, "allow_read": shared / "link"}, "by way of a link"),
        ({"sandbox": "auto", "network": "off"}, "Add --sandbox on"),
        ({"sandbox": "yes"}, "--sandbox must be"),
        ({"network": False}, "--network must be on or off"),
        ({"allow_read": [""]}, "must be a path"),
    ]
    for options, message in refused:
        with pytest.raises(UsageError, match=message):
            check(runs, **options)


def test_a_kernel_without_landlock_fails_the_start_unless_nothing_is_confined(runs, monkeypatch):
    monkeypatch.setattr(landlock, "version", unavailable)
    with pytest.raises(UsageError, match="--sandbox off"):
        check(runs)
    assert check(runs, sandbox="off") == check(runs, sandbox="auto") == {"sandbox": "off"}


def test_an_older_kernel_confines_what_it_can_and_the_start_says_what_it_cannot(runs, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 2)
    monkeypatch.setattr(listener, "may_read_children", lambda: False)
    lacks = check(runs)["sandbox_lacks"]
    assert all(word in lacks for word in ("truncate", "signal", "Unix sockets", "modes", "System V"))
    tried = {"read": f"cat {write(runs.root / 'marker')}", "work": probes.ALLOWED["write in work"]}
    with shell(runs) as door:
        assert probes.outcomes(run(door, probes.script(tried))) == {"read": "refused", "work": "ok"}


def test_what_an_older_landlock_lacks_the_filter_makes_up_for(runs, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 2)
    marker = write(runs.root / "marker")
    assert "truncate" not in check(runs).get("sandbox_lacks", "")
    forbidden = {
        "truncate": f"os.truncate('{marker}', 0)",
        "open to read": f"os.open('{marker}', os.O_RDONLY | os.O_TRUNC)",
        "open for neither": f"os.open('{marker}', os.O_ACCMODE | os.O_TRUNC)",
        "datagrams": "socket.socketpair(type=socket.SOCK_DGRAM)",
    }
    allowed = {
        "its own": "open('own', 'w').write('abc'); os.truncate('own', 1); assert open('own').read() == 'a'",
        "a pair": "socket.socketpair()",
    }
    tried = {name: f'{sys.executable} -Sc "import os, socket; {code}"' for name, code in (forbidden | allowed).items()}
    with shell(runs, allow_read=[marker], network="off") as door:
        found = probes.outcomes(run(door, probes.script(tried)))
    assert found == dict.fromkeys(forbidden, "refused") | dict.fromkeys(allowed, "ok")
    assert marker.read_text() == "marker\n"


def test_network_off_is_refused_without_seccomp(runs, monkeypatch):
    monkeypatch.setattr(seccomp, "filter_this_thread", unavailable)
    assert "seccomp" in check(runs)["sandbox_lacks"]
    with pytest.raises(UsageError, match="--network off needs seccomp"):
        check(runs, network="off")
