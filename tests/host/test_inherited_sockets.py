import os
import socket
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from pidd_serve.util import system
from tests.host.sockets import Caller, HeldSocket, call
from tests.support import HANG_S

pytestmark = pytest.mark.slow


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "secret"
    path.touch(0o600)
    path.write_text("open-sesame\n")
    return path


def test_an_inherited_unix_socket_wins_outlives_the_instance_and_is_hidden_from_children(runs, monkeypatch):
    runs.app("""
        async def turn(t):
            probe = "env | grep -E '^(LISTEN_|NOTIFY_)'; test -S /dev/fd/3 && echo socket; echo end"
            return subprocess.run(probe, shell=True, close_fds=False, capture_output=True, text=True).stdout
        app = App(hook=Turns(turn, replay=True))
    """)
    monkeypatch.chdir(runs.root)
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        listener.bind("door.sock")
        listener.listen()
        notices.bind("notify")
        notices.settimeout(HANG_S)
        instance = HeldSocket(runs, listener).start(env={"NOTIFY_SOCKET": "notify", "LISTEN_PIDFDID": "7"})
        assert notices.recv(100) == b"READY=1"
        assert instance.address == "unix:door.sock"
        assert instance.turn("env")["answer"]["text"] == "end\n"
        assert instance.stop() == 0
        assert notices.recv(100) == b"EXTEND_TIMEOUT_USEC=24500000"
        assert notices.recv(100) == b"STATUS=drain wakeAt=none"
        Caller(instance.address).socket.close()


def test_an_abstract_socket_has_no_permissions_so_commands_get_a_token_there(runs):
    name = f"pidd-test-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        host = HeldSocket(runs, listener).start("--exec", "cat", command="supervise")
        address = host.address
        assert address == f"unix:@{name}" and f"curl --abstract-unix-socket {name} " in host.log()
        assert call(address, "/status")[0] == 401
        assert call(address, "/status", (runs.dir / "token").read_text().strip())[0] == 200


def test_a_notice_waits_for_room_in_the_managers_queue(monkeypatch):
    monkeypatch.setattr(system, "_NOTIFY_WAIT_S", HANG_S)
    name, queued = f"pidd-test-{os.urandom(8).hex()}", 0
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices, ThreadPoolExecutor() as pool:
        notices.bind(f"\0{name}")
        notices.settimeout(HANG_S)
        with pytest.raises(BlockingIOError):
            while True:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as other:
                    other.sendto(b"STATUS=other", socket.MSG_DONTWAIT, f"\0{name}")
                queued += 1
        sending = pool.submit(system.notify_host, f"@{name}", "READY=1")
        assert not wait([sending], 0.1).done
        assert [notices.recv(100) for _ in range(queued + 1)][-1] == b"READY=1"


def test_a_socket_meant_for_another_process_is_left_alone(held):
    assert held.start(env={"LISTEN_PID": "1"}).address != held.address


def test_two_sockets_are_a_usage_error(held):
    instance = held.spawn(env={"LISTEN_FDS": "2"})
    assert instance.wait() == 2 and "exactly one" in instance.log()


def test_an_inherited_socket_beyond_loopback_needs_a_token(runs, token_file):
    with socket.create_server(("0.0.0.0", 0)) as listener:
        held, address = HeldSocket(runs, listener), f"127.0.0.1:{listener.getsockname()[1]}"
        caller = Caller(address).send("/status")
        refused = held.spawn()
        status, body = caller.reply()
        assert (status, body["error"]) == (503, "UNAVAILABLE") and "--token-file" in body["message"]
        assert refused.wait() == 2 and not runs.dir.exists()

        held.start("--token-file", token_file)
        assert call(address, "/status")[0] == 401
        assert call(address, "/status", "open-sesame")[0] == 200
        assert (runs.dir / "token-file").readlink() == token_file


def test_the_cause_of_a_failed_open_is_told_only_to_holders_of_the_token(runs, held, token_file):
    runs.app("raise RuntimeError('no database')")
    stranger, owner = Caller(held.address).send("/status"), Caller(held.address).send("/status", "open-sesame")
    instance = held.spawn("--token-file", token_file)
    assert stranger.reply()[0] == 401
    status, body = owner.reply()
    assert (status, body["error"]) == (503, "UNAVAILABLE") and "no database" in body["message"]
    assert owner.headers["Retry-After"] and instance.wait() == 1


@pytest.mark.parametrize("flags, named", [(["--park-idle", "soon"], "--park-idle"), (["--nonsense"], "--nonsense")])
def test_a_wrong_flag_is_told_to_the_clients_that_wait(held, flags, named):
    callers = [Caller(held.address).send("/status") for _ in range(3)]
    instance = held.spawn(*flags)
    for caller in callers:
        status, body = caller.reply()
        assert status == 503 and named in body["message"]
    assert instance.wait() == 2
