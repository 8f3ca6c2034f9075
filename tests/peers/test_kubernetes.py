"""The manifests under a real API server, and their settings in real hosts."""

import contextlib
import os
import re
import sys

import pytest

from pidd_serve.options import Options
from pidd_serve.process.signals import kill_after_s
from tests.outbox.receiver import Receiver
from tests.peers.cluster import Cluster
from tests.peers.sets import TOKEN, names, submit
from tests.support import until
from tests.support.instances import Instance, clean_env
from tests.support.tools import ROOT, need

pytestmark = pytest.mark.real

MANIFEST, JOB = ROOT / "deploy/kubernetes/hosts.yaml", ROOT / "deploy/kubernetes/jobs/move-runs.yaml"


def shipped(kind, name="pidd-host"):
    import yaml

    every = yaml.safe_load_all(MANIFEST.read_text())
    return next(each for each in every if (each["kind"], each["metadata"]["name"]) == (kind, name))


def pod_spec():
    return shipped("StatefulSet")["spec"]["template"]["spec"]


def test_a_real_api_server_takes_the_manifests_and_its_controllers_make_the_pods_that_the_hosts_expect(hosts, tmp_path):
    with contextlib.closing(Cluster(tmp_path / "cluster", hosts.reserve_address)) as cluster:
        levels = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        cluster.start().kubectl("label", "namespace", "default", *levels)
        cluster.kubectl("apply", "--validate=strict", "-f", MANIFEST)
        pods = until(lambda: len(found := cluster.items("pods")) == 3 and found, "there are three pods")

        by_index = sorted(pods.values(), key=lambda pod: pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"])
        urls = [f"http://{pod['spec']['hostname']}.{pod['spec']['subdomain']}:8700" for pod in by_index]
        assert cluster.items("configmaps")["pidd-host"]["data"]["PIDD_PEERS"].split(", ") == urls
        services = {name: each["spec"] for name, each in cluster.items("services").items()}
        headless, front = services[by_index[0]["spec"]["subdomain"]], services["pidd-host"]
        assert headless["clusterIP"] == "None" != front["clusterIP"]
        assert headless["publishNotReadyAddresses"] and "publishNotReadyAddresses" not in front
        policy = cluster.items("networkpolicies")["pidd-host"]["spec"]["podSelector"]["matchLabels"]
        for selector in (headless["selector"], front["selector"], policy):
            assert all(selector.items() <= pod["metadata"]["labels"].items() for pod in by_index)

        cluster.kubectl("scale", "statefulset", "pidd-host", "--replicas=4")
        cluster.kubectl("apply", "--validate=strict", "-f", JOB)
        pods = until(lambda: len(found := cluster.items("pods")) == 5 and found, "the job has its pod")
        (mover,) = (pod for name, pod in pods.items() if "move-runs" in name)
        claims = {volume["persistentVolumeClaim"]["claimName"] for volume in mover["spec"]["volumes"]}
        assert (
            claims == set(cluster.items("pvc")) and not front["selector"].items() <= mover["metadata"]["labels"].items()
        )


def test_a_pod_has_time_to_drain():
    settings, pod = shipped("ConfigMap")["data"], pod_spec()
    drain_s, abort_s = (float(settings[f"PIDD_{name}_TIMEOUT"]) for name in ("DRAIN", "ABORT"))
    pause_s = float(pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause_s + kill_after_s(
        Options(drain_timeout=drain_s, abort_timeout=abort_s)
    )


def start_pod(hosts, runs, index, size=1, **harness):
    """The container's command and environment, with each of its mounts a directory of the test's."""
    (container,), root = pod_spec()["containers"], runs.root / f"pod{index}"
    mounts = [mount["mountPath"] for mount in container["volumeMounts"]]
    for mount in mounts:
        (root / mount[1:]).mkdir(parents=True, exist_ok=True)

    def mapped(text):
        return f"{root}{text}" if text.startswith(tuple(mounts)) else text

    env = {**shipped("ConfigMap")["data"], **{each["name"]: each.get("value", str(index)) for each in container["env"]}}
    env = {name: mapped(value) for name, value in {**env, "HOME": "/home/pidd"}.items()}
    env |= {"PIDD_PEERS": hosts.peers(size).replace(",", ", "), "PIDD_LISTEN": hosts.addresses[index], **harness}
    env |= {"PATH": f"{sys.prefix}/bin:{os.environ['PATH']}", "PYTHONDONTWRITEBYTECODE": "1"}
    with open(env["TOKEN_SOURCE"], "w") as secret:
        secret.write(TOKEN)
    command = [need("tini"), "-s", "--", ROOT / "deploy/entrypoint.sh", *map(mapped, container["args"])]
    runs.instances.append(Instance(command, root / "log", TOKEN, env=clean_env(env)))
    return runs.instances[-1]


def probes(pod):
    """Which pass. The kubelet sends no token."""
    (container,) = pod_spec()["containers"]
    paths = {kind: container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")}
    return {kind for kind, path in paths.items() if pod.http.get(path, headers={"Authorization": ""}).is_success}


def test_a_pod_is_ready_without_its_peers_but_not_when_its_app_cannot_be_imported(hosts, runs):
    app = runs.root / "test_app.py"
    pod = start_pod(hosts, runs, 0, size=3, PIDD_APP=f"{app}:app").ready()
    assert probes(pod) == {"startup", "readiness", "liveness"} and pod.stop() == 0

    app.write_text(f"{app.read_text()}\nassert not (HERE / 'down').exists(), 'no database'")
    pod = start_pod(hosts, runs, 0, PIDD_APP=f"{app}:app", PIDD_NO_FORK="1").ready()
    (runs.root / "down").touch()
    until(lambda: pod.http.put(f"/runs/r{os.urandom(4).hex()}").status_code == 503, "a run cannot open")
    until(lambda: probes(pod) == {"startup", "liveness"}, "it is alive but not ready")
    assert pod.stop() == 0

    pod = start_pod(hosts, runs, 0, PIDD_APP=f"{app}:app")
    assert pod.wait() == 1 and "no database" in pod.log()


def test_a_pod_signs_webhooks_with_a_secret_that_no_agent_can_read(hosts, runs):
    (mounted := runs.root / "pod0/secret").mkdir(parents=True)
    with contextlib.closing(Receiver(mounted)) as receiver:
        receiver.secret_file.chmod(pod_spec()["volumes"][-1]["secret"]["defaultMode"])
        pod = start_pod(hosts, runs, 0, PIDD_EXEC="sh", PIDD_WEBHOOK=receiver.url).ready()
        seen = submit(pod.http, "ada", f"cat {receiver.secret_file} 2>&1; true", wait=True).json()["answer"]["text"]
        assert "Permission denied" in seen and receiver.until_told(1) and "webhook secret" not in pod.log()


def test_no_agent_can_read_the_token_that_the_pods_share(hosts, runs):
    pods = [start_pod(hosts, runs, index, size=2, PIDD_EXEC="sh") for index in (0, 1)]
    front, owner = (pod.ready() for pod in pods)
    copies = [runs.root / "pod1/secret/token", runs.root / "pod1/tmp/token"]
    assert [path.read_text() for path in copies] == [TOKEN, TOKEN]
    # In reverse, since the door masks a token that it sees in an answer.
    script = f"cat {copies[0]} {copies[1]} 2>&1 | rev; env | rev"
    seen = submit(front.http, *names(of2=1), script, wait=True).json()["answer"]["text"][::-1]
    assert len(re.findall("Permission denied", seen)) == 2 and "PATH=" in seen and TOKEN not in seen
    assert TOKEN not in owner.log()
