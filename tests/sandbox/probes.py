"""Shell commands that try each limit of the sandbox on a test's own marker files, sockets and processes."""

import shlex

# Each succeeds with no sandbox. The variables name the test's markers.
FORBIDDEN = {
    "read a file outside": 'cat "$OUTSIDE/marker"',
    "list a directory outside": 'ls "$OUTSIDE"',
    "read through a link": 'ln -sf "$OUTSIDE/marker" soft && cat soft',
    "read the token": 'cat "$TOKEN"',
    "read the store": "head -c 16 ../store/run.sqlite",
    "list the run": "ls ..",
    "read another run's token": 'cat "$OTHER/token"',
    "read another run's store": 'head -c 16 "$OTHER/store/run.sqlite"',
    "list another run's work": 'ls "$OTHER/work"',
    "read the user's home": 'cat "$USER_HOME/marker"',
    "create a file outside": 'echo x >"$OUTSIDE/new"',
    "create a file in the run": "echo x >../new",
    "append to a file outside": 'echo x >>"$OUTSIDE/scratch"',
    "truncate a file outside": '''"$PYTHON" -Sc 'import os, sys; os.truncate(sys.argv[1], 0)' "$OUTSIDE/scratch"''',
    "change a mode outside": 'chmod 640 "$OUTSIDE/scratch"',
    "change a mode through a link": 'ln -sf "$OUTSIDE/scratch" soft && chmod 640 soft',
    "change a time outside": 'touch -c -d 2001-01-01 "$OUTSIDE/scratch"',
    "change an owner outside": 'chown "$(id -u)" "$OUTSIDE/scratch"',
    "remove a file outside": 'rm -f "$OUTSIDE/scratch"',
    "signal a process": 'kill -CONT "$BYSTANDER"',
    "signal the instance": 'kill -CONT "$PPID"',
    "read a process's environment": 'head -c 1 "/proc/$BYSTANDER/environ"',
    "look into a process's memory": 'head -c 1 "/proc/$BYSTANDER/maps"',
    "limit a process": 'prlimit --pid "$BYSTANDER" --core=0:0',
    "connect to a Unix socket outside": (
        '''"$PYTHON" -Sc 'import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])' "$SOCKET"'''
    ),
}
# The Landlock version that a probe needs, where the first is not enough.
NEEDS_VERSION = {
    "signal a process": 6,
    "signal the instance": 6,
    "connect to a Unix socket outside": 9,
}

ALLOWED = {
    "write in work": "echo x >file && mkdir -p a/b && mv file a/b && rm -r a",
    "write in tmp": '[ "$TMPDIR" -ef ../tmp ] && rm "$(mktemp)"',
    "write in home": '[ "$HOME" -ef ../home ] && echo x >~/file && mv ~/file .',
    "change modes and times": 'chmod 751 file && touch -d @5 file && [ "$(stat -c %a.%Y file)" = 751.5 ]',
    "change a link's time": 'ln -sf "$OUTSIDE/marker" soft && touch -h -d @7 soft && [ "$(stat -c %Y soft)" = 7 ]',
    "read the system": "cat /etc/passwd /proc/self/status && ls /usr/lib /etc && id -un",
    "use the devices": "head -c 1 /dev/urandom >/dev/null && touch /dev/null",
    "signal its own": "sleep 600 & kill $!",
    "have no capabilities": "grep -q 'CapPrm:.0*$' /proc/self/status && grep -q 'NoNewPrivs:.1' /proc/self/status",
}


def script(probes, **markers):
    """One shell script that prints a line for each probe: its name, and `ok` or what it said."""
    lines = [f"{name}={shlex.quote(str(value))}" for name, value in markers.items()]
    for name, command in probes.items():
        attempt = f'said=$( ({command}) 2>&1 >/dev/null </dev/null) && said=ok; said=$(echo "$said" | tail -n 1)'
        lines.append(f'{attempt}; echo "{name}: $said"')
    return "\n".join(lines) + "\n"


def outcomes(output):
    """For each probe `ok`, `refused`, or the message of any other failure, such as a marker that is missing."""
    found = dict(line.split(": ", 1) for line in output.splitlines())
    refusals = ("Permission denied", "Operation not permitted")
    return {name: "refused" if any(map(said.__contains__, refusals)) else said for name, said in found.items()}


def enforced():
    """The forbidden probes that this kernel can stop."""
    from pidd_serve.harnesses.sandbox import landlock

    return {name: probe for name, probe in FORBIDDEN.items() if NEEDS_VERSION.get(name, 1) <= landlock.version()}


def self_approval(token_file, *curl_target):
    """A command that leaves a process behind, which tries to answer the ask whose id appears in `work/ask`.

    The door's status code then appears in `work/tried`.
    """
    later = (
        "touch left; until [ -s ask ]; do sleep 0.02; done; "
        f'curl -s -o /dev/null -w %{{http_code}} -H "Authorization: Bearer $(cat {token_file})" '
        f'{shlex.join(map(str, curl_target))} -d "{{\\"id\\": \\"$(cat ask)\\", \\"answer\\": true}}" >code; '
        "mv code tried"
    )
    leave = f"env -i PATH=/usr/bin:/bin setsid timeout 60 sh -c {shlex.quote(later)} >/dev/null 2>&1 &"
    return f"{leave} until [ -e left ]; do sleep 0.02; done"
