#!/bin/bash
# Runs Litestream for every run of a host, as runs come and go. Run it as the host's user.
#
#   replicate.sh ROOT URL     such as s3://backups/pidd. A run's store goes to URL/NAME
set -euo pipefail
export LC_ALL=C

# The URL may end in options, such as ?endpoint=...
replica_of() {
    local base=${PIDD_REPLICA%%\?*}
    echo "${base%/}/$1${PIDD_REPLICA:${#base}}"
}

# A line for each run: its name, and what tells its store from an earlier one of that name.
stores() {
    printf '%s\0' [A-Za-z0-9]*/store/run.sqlite | { xargs -0 stat -c '%n %i %.9W' 2>/dev/null || :; } | sed 's|/[^ ]*||' | sort
}

tell() {
    litestream "$1" -socket "$PIDD_LITESTREAM_SOCKET" "${@:3}" "$PWD/$2/store/run.sqlite" >/dev/null
}

# Litestream runs this, and the two end together.
follow() {
    local before='' now name
    until [ -S "$PIDD_LITESTREAM_SOCKET" ]; do sleep 0.1; done
    while kill -0 "$PPID"; do
        now=$(stores)
        while read -r name _; do
            [ -z "$name" ] || tell unregister "$name" || :
        done < <(comm -23 <(echo "$before") <(echo "$now"))
        while read -r name _; do
            # One that fails is left out, and so is tried again.
            [ -z "$name" ] || tell register "$name" -replica "$(replica_of "$name")" ||
                now=$(awk -v name="$name" '$1 "" != name' <<<"$now")
        done < <(comm -13 <(echo "$before") <(echo "$now"))
        before=$now
        sleep 2
    done
}

if [ "${1-}" = --follow ]; then
    follow
    exit
fi
[ $# = 2 ] || { echo "usage: $0 ROOT URL" >&2 && exit 2; }
[ -d "$1/runs" ] || { echo "$1 is not a host's directory: it has no runs/. Start the host first." >&2 && exit 2; }
here=$(dirname "$(realpath "$0")")
export PIDD_REPLICA=$2 PIDD_LITESTREAM_SOCKET=${RUNTIME_DIRECTORY:-$(mktemp -d)}/litestream.sock
cd -P "$1/runs"
exec litestream replicate -config "$here/litestream.yml" -exec "'$here/replicate.sh' --follow"
