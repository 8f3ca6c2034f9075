#!/usr/bin/env bash
# The real AG-UI client and CopilotKit, for tests/clients/test_agui.py.
set -euo pipefail

if ! command -v npm >/dev/null; then
    apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends nodejs npm
fi
if ! command -v ip >/dev/null; then
    apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends iproute2
fi
npm install --prefix "${PIDD_TEST_CACHE:-.cache}/ag-ui" --no-audit --no-fund --ignore-scripts @ag-ui/client@1.0.5
npm install --prefix "${PIDD_TEST_CACHE:-.cache}/copilotkit" --no-audit --no-fund --ignore-scripts @copilotkit/core@1.85.0
