#!/usr/bin/env bash
# The browsers for the console's tests, the fonts in its screenshot, and axe-core.
set -euo pipefail
apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends \
    chromium firefox-esr fonts-inter fonts-jetbrains-mono
if ! command -v npm >/dev/null; then
    apt-get -o DPkg::Lock::Timeout=600 install -y -qq --no-install-recommends nodejs npm
fi
npm install --prefix "${PIDD_TEST_CACHE:-.cache}/axe" --no-audit --no-fund --ignore-scripts axe-core@4.14.1
