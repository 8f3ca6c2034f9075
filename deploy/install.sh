#!/bin/sh
# Installs the systemd units. Run it again after an upgrade: it keeps settings, tokens and runs.
#
#   sudo deploy/install.sh [VENV]     VENV is where pidd-serve is installed (default: /opt/pidd-serve)
set -eu
umask 022

fail() {
    echo "install.sh: $*" >&2
    exit 2
}

case ${1-} in -*) fail "usage: sudo $0 [VENV]" ;; esac
[ "$(id -u)" = 0 ] || fail "Installing units needs root. Run this with sudo."
[ -d /run/systemd/system ] || fail "systemd is not running here. Use \`pidd-serve supervise\`."
source=$(realpath "$(dirname "$0")/..")
venv=$(realpath -ms "${1:-/opt/pidd-serve}")
venv=${venv%/bin/pidd-serve}
[ -x "$venv/bin/pidd-serve" ] ||
    fail "There is no pidd-serve in $venv. Run: python3 -m venv '$venv' && '$venv/bin/pip' install '$source'"

# The service sees no home directory and no /tmp, so whatever of the installation is there must be shown to it.
paths=$("$venv/bin/python" -I -c '
import os, sys, pidd_serve
print(sys.prefix, sys.base_prefix, os.path.dirname(pidd_serve.__file__), sep="\n")')
if printf '%s\n' "$venv" "$paths" | grep -q '["$%&:\\|'\'']'; then
    fail "A unit cannot name a path with any of \" ' \$ % & : \\ | in it. Install pidd-serve somewhere else."
fi

getent group pidd_clients >/dev/null || groupadd --system pidd_clients
install -d /etc/pidd-serve /etc/systemd/system
install -d -m 700 /etc/pidd-serve/runs /etc/pidd-serve/tokens
install -m 755 "$source/systemd/lifecycle" /etc/pidd-serve/
for settings in default.env host.env; do
    [ -e "/etc/pidd-serve/$settings" ] || install -m 600 "$source/systemd/$settings" /etc/pidd-serve/
done
install -m 644 "$source/systemd/pidd-serve-prepare@.service" /etc/systemd/system/
# Runs that an earlier release made.
for store in /var/lib/private/pidd-serve/*/store/run.sqlite; do
    run=${store%/store/run.sqlite}
    [ ! -f "$store" ] || /etc/pidd-serve/lifecycle opened "${run##*/}" || :
done
for unit in pidd-serve@ pidd-serve-host; do
    install -m 644 "$source/systemd/$unit.socket" /etc/systemd/system/
    {
        sed "/^Exec/ s|/opt/pidd-serve/bin/pidd-serve|\"$venv/bin/pidd-serve\"|" "$source/systemd/$unit.service"
        printf '%s\n' "$paths" | sed -En '\#^/(home|root|tmp|var/tmp)/# s/.*/\n[Service]\nBindReadOnlyPaths="&"/p'
    } >"/etc/systemd/system/$unit.service"
done
systemctl daemon-reload

echo "Installed. Choose a harness in /etc/pidd-serve/default.env, then start a host for many runs, or add one run:"
echo "  systemctl enable --now pidd-serve-host.socket"
echo "  systemctl enable --now pidd-serve@demo.socket"
