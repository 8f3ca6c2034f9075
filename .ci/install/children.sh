#!/usr/bin/env bash
# The real coding agents for the tests of --acp, and what makes their network namespace.
set -euo pipefail
apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends util-linux iproute2

cache=${PIDD_TEST_CACHE:-.cache}
mkdir -p "$cache/opencode" "$cache/agents"
npm install --prefix "$cache/opencode" --no-audit --no-fund --no-package-lock opencode-ai@1.19.5

# These need a newer Node than Debian's.
[ -x "$cache/agents/node/bin/node" ] ||
    micromamba create -q -y -p "$(realpath "$cache/agents")/node" --override-channels -c conda-forge nodejs=24
npm install --prefix "$cache/agents" --no-audit --no-fund --no-package-lock --ignore-scripts \
    @agentclientprotocol/claude-agent-acp@0.117.1 @agentclientprotocol/codex-acp@2.14.1 @google/gemini-cli@0.72.0
