"""What can be checked of the container files with no container engine."""

import os
import re
import subprocess
import sys

import pytest

from pidd_serve import make_token
from tests.host.sockets import call
from tests.proof.stored.make import HERE, restore
from tests.support import until
from tests.support.instances import Instance, clean_env, cli
from tests.support.tools import CACHE, ROOT, missing, need

pytestmark = pytest.mark.real


def linter(name):
    path = CACHE / "linters/bin" / name
    return path if path.exists() else missing(f"{name}, from .ci/install/host.sh")


def check(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def healthy(*container_args):
    env = clean_env({"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"})
    return subprocess.run([ROOT / "deploy/healthcheck.sh", *container_args], env=env).returncode == 0


def test_the_build_context_has_all_that_the_dockerfile_copies_and_no_secret():
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    kept = {path for rule in rules if rule.startswith("!") for path in ROOT.glob(rule[1:])}
    copies = re.findall(r"^COPY (?!--from)(?:--\S+ )?(.*) \S+$", (ROOT / "deploy/Dockerfile").read_text(), re.M)
    assert rules[0] == "*" and {ROOT / path for line in copies for path in line.split()} <= kept


def test_the_scripts_pass_shellcheck():
    check(need("shellcheck"), ROOT / "systemd/lifecycle", *ROOT.glob("deploy/**/*.sh"))


def test_the_dockerfile_passes_hadolint():
    check(linter("hadolint"), ROOT / "deploy/Dockerfile")


def test_the_manifests_match_the_kubernetes_schemas():
    check(linter("kubernetes-validate"), "--strict", *ROOT.glob("deploy/kubernetes/**/*.yaml"))


@pytest.mark.parametrize("secret", [None, "from-a-secret"])
def test_the_images_entry_point_serves_with_a_token_and_drains(runs, secret):
    token_file, source = runs.root / "token", runs.root / "source"
    env = {
        "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}",
        "PIDD_LISTEN": "127.0.0.1:0",
        "PIDD_TOKEN_FILE": token_file,
    }
    if secret:
        source.write_text(secret)
        source.chmod(0o644)
        env["TOKEN_SOURCE"] = source
    command = [need("tini"), "-s", "--", ROOT / "deploy/entrypoint.sh", "supervise", runs.dir]
    container = Instance(command, runs.root / "log", None, env=clean_env(env))
    runs.instances.append(container)
    address = container.ready().address
    assert call(address, "/status")[0] == 401
    assert call(address, "/status", secret or token_file.read_text().strip())[0] == 200
    assert healthy("tini", "--", "entrypoint", "supervise", runs.dir) and not healthy("supervise", runs.root / "none")
    assert container.stop() == 0 and runs.record()["holder"] is None


def test_containers_that_share_a_secret_get_ids_of_their_own_and_keep_them(runs):
    secret, source = "s" * 32, runs.root / "source"
    source.write_text(f"{secret}\n{'o' * 32}\n")

    def start(name, **env):
        volume = runs.root / name
        volume.mkdir(exist_ok=True)
        env |= {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "PIDD_TOKEN_FILE": volume / "token"}
        command = [ROOT / "deploy/entrypoint.sh", "supervise", "--listen", "127.0.0.1:0", volume / "run"]
        runs.instances.append(Instance(command, volume / "log", secret, env=clean_env({**env, "TOKEN_SOURCE": source})))
        return runs.instances[-1].ready()

    first, second = start("first"), start("second")
    token = make_token(secret, run=first.status()["run"], scope="read")
    assert [call(each.address, "/status", token)[0] for each in (first, second)] == [200, 403]
    assert first.stop() == 0 and call(start("first").address, "/status", token)[0] == 200
    assert start("third", PIDD_ID="chosen").status()["run"] == "chosen"


def test_the_image_serves_a_host_and_takes_in_the_run_of_an_older_container(runs):
    data = runs.root / "data"
    restore("0.1.0/asking", data / "run")
    env = {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "PIDD_LISTEN": "127.0.0.1:0"}
    env |= {"PIDD_TOKEN_FILE": data / "token", "PIDD_APP": f"{HERE / 'situations.py'}:app", "PYTHONPATH": ROOT}

    def container(*args):
        command = [need("tini"), "-s", "--", ROOT / "deploy/entrypoint.sh", *args]
        runs.instances.append(Instance(command, runs.root / f"{len(runs.instances)}.log", None, env=clean_env(env)))
        return runs.instances[-1]

    refused = container("host", data)
    assert refused.wait() == 2 and f"Move it to {data}/runs/NAME" in refused.log()
    token = (data / "token").read_text().strip()

    recipe = re.search(r"--entrypoint sh pidd-serve -c '(.*)'", (ROOT / "docs/containers.md").read_text())[1]
    check("sh", "-c", recipe.replace("/data", str(data)))
    host = container("host", data).ready()
    assert call(host.address, "/asks")[0] == 401
    (ask,) = call(host.address, "/asks", token)[1]["asks"]
    assert call(host.address, f"/runs/{ask['run']}/answer", token, id=ask["id"], answer="go")[0] == 200
    until(lambda: call(host.address, "/runs/demo/request?id=r", token)[1]["turn"]["state"] == "done")
    assert call(host.address, "/runs/demo/status", token)[1]["run"] == "demo"
    assert cli("deploy", data).returncode == 0
    assert healthy("host", data)
    assert host.stop() == 0 and not healthy("host", data)

    refused = container("supervise", data / "run")
    assert refused.wait() == 2 and f"host {data}" in refused.log() and not (data / "run").exists()
