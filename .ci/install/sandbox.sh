#!/usr/bin/env bash
# A database server, which the sandbox's tests run confined.
set -euo pipefail
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
    apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends postgresql
