"""The shipped scripts, with real Litestream and a real S3 server on loopback."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess

import httpx
import pytest

from pidd_serve.run.layout import Layout
from pidd_serve.store.schema import log_of
from tests.host.hosts import DESK, NO_PARKS, Host
from tests.host.test_host_systemd import UnitHost
from tests.host.test_systemd import machine  # noqa: F401
from tests.retention.support import store_bytes
from tests.support import HANG_S, cli, until
from tests.support.instances import clean_env
from tests.support.tools import CACHE, ROOT, missing

pytestmark = pytest.mark.real

BIN, SCRIPTS = CACHE.resolve() / "litestream/bin", ROOT / "deploy/litestream"
SOON = ("--park-idle", "0.2", "--park-threshold", "0.2")
SHOP = DESK.replace(
    '    elif word == "fail":',
    '    elif word == "order":\n'
    '        await t.ask("go", "Pay?")\n'
    '        await t.effect("pay", note, "paid", t.run.id)\n'
    '    elif word == "slow":\n'
    '        await t.step("gate", gate, "slow")\n'
    '        await t.effect("pay", note, "paid", t.run.id)\n'
    '    elif word == "fail":',
)


@pytest.fixture(autouse=True)
def installed():
    if not (BIN / "litestream").exists():
        missing("Litestream: .ci/install/litestream.sh")


@contextlib.contextmanager
def running(*command, **options):
    process = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class Bucket:
    def __init__(self, endpoint, dir):
        self.url = f"s3://backups/pidd?endpoint={endpoint}&forcePathStyle=true&region=us-east-1"
        self.dir = dir
        remote = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENDPOINT": endpoint}
        remote |= {"ACCESS_KEY_ID": "key", "SECRET_ACCESS_KEY": "secret"}
        self.env = clean_env(
            {
                "PATH": f"{BIN}:/usr/bin:/bin",
                "AWS_ACCESS_KEY_ID": "key",
                "AWS_SECRET_ACCESS_KEY": "secret",
                "AWS_EC2_METADATA_DISABLED": "true",
                **{f"RCLONE_CONFIG_S3_{name}": value for name, value in remote.items()},
            }
        )
        self.env.pop("AWS_CA_BUNDLE", None)

    def sh(self, script, check=True):
        done = subprocess.run(["sh", "-ec", script], env=self.env, capture_output=True, text=True, timeout=HANG_S)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def replicating(self, root):
        return running(SCRIPTS / "replicate.sh", root, self.url, env=self.env)

    def entries(self, name):
        """Those of the run's replica, as JSON."""
        copy = self.dir / "look.sqlite"
        for file in self.dir.glob("look.sqlite*"):
            file.unlink()
        if self.sh(f"litestream restore -o {copy} '{self.url.replace('?', f'/{name}?')}'", check=False).returncode:
            return None
        with contextlib.closing(sqlite3.connect(copy)) as db:
            assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
            return [json.loads(text) for (text,) in db.execute("SELECT json FROM entries ORDER BY id")]

    def until_level(self, host, *names):
        for name in names:
            until(lambda name=name: self.entries(name) == host.entries(name), f"the replica of {name} is level")


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    if not (BIN / "weed").exists():
        missing("SeaweedFS: .ci/install/litestream.sh")
    dir = tmp_path_factory.mktemp("s3")
    identity = {"name": "test", "credentials": [{"accessKey": "key", "secretKey": "secret"}], "actions": ["Admin"]}
    (dir / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with contextlib.ExitStack() as held:
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    flags = ["-ip=127.0.0.1", f"-dir={dir}", "-s3", f"-s3.config={dir}/s3.json", "-s3.port.iceberg=0"]
    flags += ["-master.volumeSizeLimitMB=64", "-volume.max=50", "-volume.minFreeSpace=0"]
    flags += [f"-{name}={port}" for name, port in ports.items()]
    with open(dir / "log", "w") as log, running(BIN / "weed", "server", *flags, stdout=log, stderr=log, cwd=dir):
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"

        def listens():
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"{endpoint}/healthz", trust_env=False).is_success

        until(listens, "the S3 server listens")
        bucket = Bucket(endpoint, dir)
        bucket.sh("rclone mkdir s3:backups")
        yield bucket


def test_a_host_comes_back_from_losing_its_disk_and_pays_nothing_twice(runs, bucket):
    host = Host(runs.app(SHOP), *SOON)
    host.run("early").turn("r")
    with bucket.replicating(host.root):
        answer = host.run("ada@example.org").turn("r")["answer"]
        host.run("asking").submit("r", "order")
        host.run("working").submit("r", "slow")
        host.run("deleted").turn("r")
        host.run("again").turn("old")
        ask = host.run("asking").until_ask()
        runs.reached("slow")
        (host.root / "runs/early/work/report").write_text("kept")
        shutil.copy(Layout(host.root / "runs/early").store, planted := host.root / "runs/early/work/run.sqlite")
        as_planted = planted.read_bytes()
        bucket.until_level(host, "deleted", "again")
        for name in ("deleted", "again"):
            host.http.delete(f"/runs/{name}").raise_for_status()
        host.http.put("/runs/again").raise_for_status()
        host.run("again").turn("new")
        bucket.until_level(host, "early", "ada@example.org", "asking", "working", "again")
        assert planted.read_bytes() == as_planted
        bucket.sh(
            f"rclone sync {host.root} s3:backups/files"
            " --include='/{names.*,token,peers.json,host.id}' --include='/runs/*/{work,home}/**'"
        )

    # What happens after the replica's last state must not happen again.
    host.run("asking").post("/answer", id=ask["id"], answer="yes")
    runs.open_gate("slow")
    assert sorted(runs.reached("paid", 2)) == ["asking", "working"]
    host.process.stop()
    shutil.rmtree(host.root)

    bucket.sh(
        f"umask 077; rclone copy s3:backups/files {host.root};"
        f"rclone lsf --dirs-only s3:backups/pidd | {SCRIPTS}/restore.sh {host.root} '{bucket.url}'"
    )
    assert cli("check", *(host.root / "runs").iterdir()).returncode == 0
    token, host = host.token, Host(runs, *SOON)
    assert host.token == token and host.run("ada@example.org").turn("r")["answer"] == answer
    expected = {"early": "idle", "ada@example.org": "idle", "again": "idle", "asking": "held", "working": "held"}
    until(lambda: host.states() == expected, "the unfinished runs are held")
    assert {host.run(name).request("r")["turn"]["reason"] for name in ("asking", "working")} == {"restored"}
    assert host.run("asking").post("/answer", id=ask["id"], answer="yes").status_code in (404, 409)
    assert host.run("deleted").submit("r").status_code == 410
    assert host.run("again").http.get("/request?id=old").status_code == 404
    assert (host.root / "runs/early/work/report").read_text() == "kept"

    with bucket.replicating(host.root):
        host.run("early").turn("after")
        bucket.until_level(host, "early")
    host.until_parked()
    assert len(runs.notes("paid")) == 2


def keep_busy(host):
    """Send turns without a break until the run's log has been started again three times. Returns how many."""
    log, salts, sent = log_of(Layout(host.root / "runs/busy").store), set(), 0
    while len(salts) < 4:
        assert sent < 3000, "it never came to an end"
        assert host.run("busy").turn(f"r{sent}", "long 100000")["turn"]["state"] == "done"
        sent += 1
        with open(log, "rb") as file:
            salts.add(file.read(24)[16:])
    return sent


def test_a_run_that_is_never_quiet_loses_nothing_and_its_replica_is_whole(runs, bucket):
    host = Host(runs.app(DESK))
    host.run("busy").turn("first")
    with bucket.replicating(host.root):
        bucket.until_level(host, "busy")
        sent = keep_busy(host)
        bucket.until_level(host, "busy")
    assert host.run("busy").status()["generation"] == 1
    assert len([entry for entry in bucket.entries("busy") if entry["kind"] == "door.input"]) == sent + 1


def test_pruning_and_redacting_leave_a_whole_replica(runs, bucket):
    host, names = Host(runs.app(DESK), *NO_PARKS), ("pruned-parked", "pruned-live")
    host.run(names[0]).turn("old", "long 3000000")
    host.process.stop()
    host = Host(runs, *NO_PARKS)
    host.run(names[1]).turn("old", "long 3000000")
    (text := runs.root / "text").write_text("sk-live-4f9QZ71")
    with bucket.replicating(host.root):
        bucket.until_level(host, *names)
        assert cli("prune", host.root, "--before", "0").returncode == 0
        bucket.until_level(host, *names)
        for name in names:
            assert host.run(name).turn("old", "long 3000000")["pruned"]
            host.run(name).turn("new", text.read_text())
        bucket.until_level(host, *names)
        host.process.stop()
        refused = cli("redact", host.root / "runs" / names[0], "--text-file", text)
        assert refused.returncode == 76 and "Litestream" in refused.stderr
    assert cli("redact", host.root, "--text-file", text).returncode == 0
    assert not any(text.read_bytes() in store_bytes(host.root / "runs" / name) for name in names)
    host = Host(runs)
    with bucket.replicating(host.root):
        for name in names:
            host.run(name).turn("after")
        bucket.until_level(host, *names)


def test_a_run_that_was_handed_to_a_peer_is_not_restored(tmp_path):
    (tmp_path / "names.log").write_text("+ada\n=ada\n")
    restore = [SCRIPTS / "restore.sh", tmp_path, f"file://{tmp_path}/replica"]
    done = subprocess.run(restore, input="ada/\n", capture_output=True, text=True, timeout=HANG_S)
    assert done.stdout == "Restored 0 runs. 0 failed.\n"


def test_the_unit_replicates_the_hosts_unit(machine):  # noqa: F811
    host = UnitHost(machine)
    host.said("ada", "r", "hello")
    machine.run("cp", "-r", SCRIPTS, "/etc/pidd-serve/")
    machine.run("cp", SCRIPTS / "pidd-serve-litestream.service", "/etc/systemd/system/")
    (machine.dir / "state/bin").mkdir()
    shutil.copy(BIN / "litestream", machine.dir / "state/bin")
    machine.path("/etc/pidd-serve/litestream.env").write_text(
        "PATH=/var/lib/bin:/usr/bin:/bin\nPIDD_REPLICA=file:///var/lib/pidd-serve-host/replica\n"
    )
    machine.run("systemctl", "enable", "--now", "pidd-serve-litestream")
    until(lambda: list(host.dir.glob("replica/ada/**/*.ltx")), "the store is replicated")
    host.until_parked("ada")
    assert host.said("ada", "next", "again") == "v1: again"
