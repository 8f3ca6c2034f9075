#!/bin/sh
# Moves each misplaced run to its host in a new set. Stop the hosts first. If it is cut, run it again.
#
#   move-runs.sh URL,URL,... ROOT0 ROOT1 ...
#
# Give the new --peers, and then every host's directory in the order of --index. Those that leave the set come last.
set -eu

fail() {
    echo "move-runs: $*" >&2
    exit 2
}

[ $# -ge 2 ] || fail "Usage: move-runs URL,URL,... ROOT0 ROOT1 ..."
peers=$1
shift
size=$(echo "$peers" | tr ',' ' ' | wc -w)
[ $# -ge "$size" ] || fail "There are $size hosts, but only $# directories. Give each host's, also a new one's."

nth() {
    shift "$(($1 + 1))"
    printf %s "$1"
}

index=0
for root; do
    if [ -e "$root/host.lock" ]; then
        misplaced=$(pidd-serve status "$root" --misplaced --peers "$peers" --index "$index")
        echo "$misplaced" | while read -r name owner _; do
            [ -z "$name" ] || pidd-serve move "$root/runs/$name" "$(nth "$owner" "$@")/runs/$name"
        done
        # A host that leaves cannot tell the others that it is empty, or which names are deleted.
        if [ "$index" -ge "$size" ]; then
            was=$(sed -n 's/.*"index": \([0-9]*\).*/\1/p' "$root/peers.json" 2>/dev/null) || true
            install -m 644 "$root/names.log" "$1/names.from-${was:-$index}"
        fi
    else
        echo "move-runs: No host has served $root yet, so nothing is moved out of it." >&2
    fi
    index=$((index + 1))
done
