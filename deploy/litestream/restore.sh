#!/bin/bash
# Brings a host's runs back from the replica that replicate.sh keeps. If it is cut, run it again.
#
#   rclone lsf --dirs-only REMOTE:PATH | restore.sh ROOT URL
#
# It reads the runs' names, one a line. It skips those that ROOT has, and those that ROOT/names.log says have gone.
set -euo pipefail
umask 077
[ $# = 2 ] || { echo "usage: $0 ROOT URL <NAMES" >&2 && exit 2; }
root=$1 base=${2%%\?*}
options=${2:${#base}}

declare -A last_word=()
if [ -f "$root/names.log" ]; then
    while read -r line; do last_word[.${line:1}]=${line:0:1}; done <"$root/names.log"
fi

restored=0 failed=0
while read -r name || [ -n "$name" ]; do
    name=${name%$'\r'} && name=${name%/}
    store=$root/runs/$name/store/run.sqlite
    if [ -z "$name" ] || [[ ${last_word[.$name]-} == [-=] ]] || [ -e "$store" ]; then
        continue
    elif [[ $name =~ ^[A-Za-z0-9][A-Za-z0-9._@-]*$ ]] && litestream restore -o "$store" "${base%/}/$name$options" </dev/null; then
        restored=$((restored + 1))
    else
        printf 'Could not restore %q.\n' "$name" >&2
        failed=$((failed + 1))
    fi
done
sync
echo "Restored $restored runs. $failed failed."
[ "$failed" = 0 ]
