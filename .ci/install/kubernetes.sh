#!/usr/bin/env bash
# A real API server and its controllers, for the manifests in deploy/kubernetes.
set -euo pipefail

cache=${PIDD_TEST_CACHE:-.cache}
mkdir -p "$cache"
[ -x "$cache/kubernetes/bin/kube-apiserver" ] ||
    micromamba create -q -y -p "$(realpath "$cache")/kubernetes" --override-channels -c conda-forge \
        kubernetes-server=1.34 kubernetes-client=1.34 etcd
