"""A real Kubernetes control plane on loopback. It has no node, so pods are made but never run."""

import contextlib
import json
import subprocess

from tests.support import until
from tests.support.tools import CACHE, missing, need
from tests.support.waiting import HANG_S

BIN = CACHE.absolute() / "kubernetes/bin"


class Cluster:
    def __init__(self, dir, reserve_address):
        if not (BIN / "kube-apiserver").exists():
            missing("kube-apiserver, from .ci/install/kubernetes.sh")
        self._dir, self._reserve_address, self._held = dir, reserve_address, contextlib.ExitStack()
        self._config = dir / "kubeconfig"
        dir.mkdir()

    def start(self):
        dir, (etcd, etcd_peer, api) = self._dir, (self._reserve_address() for _ in range(3))
        subprocess.run([need("openssl"), "genrsa", "-out", dir / "key", "2048"], check=True, capture_output=True)
        (dir / "tokens").write_text("test-token,admin,1,system:masters\n")
        cluster = {"server": f"https://{api}", "certificate-authority": str(dir / "apiserver.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": "test-token"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self._config.write_text(json.dumps(config))
        self._spawn(
            "etcd",
            f"--data-dir={dir}/etcd --listen-client-urls=http://{etcd} --advertise-client-urls=http://{etcd}",
            f"--listen-peer-urls=http://{etcd_peer} --initial-advertise-peer-urls=http://{etcd_peer}",
            f"--initial-cluster=default=http://{etcd_peer}",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://{etcd} --cert-dir={dir} --token-auth-file={dir}/tokens",
            f"--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={api.partition(':')[2]}",
            f"--service-account-key-file={dir}/key --service-account-signing-key-file={dir}/key",
            "--service-account-issuer=https://localhost --service-cluster-ip-range=10.96.0.0/24",
            "--endpoint-reconciler-type=none --authorization-mode=RBAC",
        )
        until(
            lambda: (dir / "apiserver.crt").exists() and not self._run("get", "--raw=/readyz").returncode, "it serves"
        )
        self._spawn(
            "kube-controller-manager",
            f"--kubeconfig={self._config} --secure-port=0 --leader-elect=false",
            "--controllers=statefulset,job,serviceaccount",
        )
        return self

    def close(self):
        self._held.close()

    def kubectl(self, *args):
        """A warning fails too, as one for a pod that its namespace's security level would refuse."""
        done = self._run(*args)
        assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
        return done.stdout

    def items(self, kind):
        return {item["metadata"]["name"]: item for item in json.loads(self.kubectl("get", kind, "-o=json"))["items"]}

    def _run(self, *args):
        command = [BIN / "kubectl", f"--kubeconfig={self._config}", f"--cache-dir={self._dir}/cache", *args]
        return subprocess.run(command, capture_output=True, text=True, timeout=HANG_S, env={})

    def _spawn(self, program, *flags):
        with open(self._dir / f"{program}.log", "wb") as log:
            process = subprocess.Popen([BIN / program, *" ".join(flags).split()], stdout=log, stderr=log, env={})
        self._held.enter_context(process)
        self._held.callback(process.kill)
