#!/bin/sh
# The image's health check. It finds what the container serves among its arguments, or ours, and wakes no run.
set -eu

[ $# -gt 0 ] || exec xargs -0r "$0" </proc/1/cmdline
previous=
for word; do
    if [ -e "$word/host.lock" ]; then
        read -r address <"$word/address"
        case $address in
        unix:*) set -- --unix-socket "${address#unix:}" http://localhost/health ;;
        *) set -- "$(echo "$address" | sed 's|//0\.0\.0\.0:|//127.0.0.1:|; s|//\[::\]:|//[::1]:|')/health" ;;
        esac
        exec curl --fail-with-body --silent --show-error --noproxy '*' --max-time 8 "$@"
    elif [ "$previous" != --from ] && [ -e "$word/store/run.sqlite" ]; then
        # Any connection would wake a lone run, so this only reads its store.
        exec pidd-serve status "$word"
    fi
    previous=$word
done
echo "The container has not opened a run or a host's directory." >&2
exit 1
