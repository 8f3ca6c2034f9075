#!/bin/sh
# A container listens beyond loopback, so it needs a token. This sees to one, and to
# a lone run's id, then becomes pidd-serve.
set -eu

fail() {
    echo "pidd-serve: $*" >&2
    exit 2
}

if [ -n "${TOKEN_SOURCE-}" ]; then
    # A mounted secret can be read by its group, and pidd-serve refuses such a file.
    install -m 600 "$TOKEN_SOURCE" "$PIDD_TOKEN_FILE"
elif [ ! -s "$PIDD_TOKEN_FILE" ]; then
    (umask 077 && python -c 'import secrets; print(secrets.token_hex(32))' >"$PIDD_TOKEN_FILE")
    echo "Wrote a new token to $PIDD_TOKEN_FILE." >&2
fi

starts_a_new_run() {
    case ${1-} in run | supervise) ;; *) return 1 ;; esac
    previous=
    for word; do
        [ "$previous" = --from ] || [ ! -e "$word/store/run.sqlite" ] || return 1
        previous=$word
    done
}

# A volume that is served in the wrong way would look empty, and its runs would miss their deadlines.
for word; do
    if [ "$1" = host ] && [ -e "$word/run/store/run.sqlite" ]; then
        fail "$word/run is the run of a container that served only one, and a host would not serve it." \
            "Move it to $word/runs/NAME, or start the container with: supervise $word/run"
    elif [ "${word##*/}" = run ] && [ -e "${word%/*}/host.lock" ] && starts_a_new_run "$@"; then
        fail "${word%/*} holds a host's runs. Start the container with: host ${word%/*}"
    fi
done

# Every container's directory has the same name, and a scoped token is good for any run that has its id and key.
# The run stores the id that it starts with.
if [ -z "${PIDD_ID-}" ] && starts_a_new_run "$@"; then
    PIDD_ID=run-$(od -An -N8 -tx1 /dev/urandom | tr -d ' \n')
    export PIDD_ID
fi
exec pidd-serve "$@"
