#!/usr/bin/env bash
# Litestream, an S3 server for it, and rclone.
set -euo pipefail

prefix=$(realpath -m "${PIDD_TEST_CACHE:-.cache}/litestream")
[ -x "$prefix/bin/rclone" ] ||
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge litestream=0.5.10 seaweedfs=4.18 rclone
