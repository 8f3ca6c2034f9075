#!/usr/bin/env bash
# jose, for tests/door/test_tokens.py. client.sh, which runs earlier, installs npm.
set -euo pipefail

npm install --prefix "${PIDD_TEST_CACHE:-.cache}/jose" --no-audit --no-fund --ignore-scripts jose@5.10.0
