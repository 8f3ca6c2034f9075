"""Where a confined child may read and write."""

from __future__ import annotations

import os
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Final

from pidd_serve.errors import UsageError
from pidd_serve.harnesses.sandbox import landlock
from pidd_serve.harnesses.sandbox.paths import ancestry, entries, is_run, is_within, is_within_any, real_path
from pidd_serve.harnesses.sandbox.programs import ProgramNeeds
from pidd_serve.options import Options
from pidd_serve.run.layout import Layout
from pidd_serve.run.root import Root

# Not /opt, /srv, /var or /usr/src, where people keep their applications and those keep their keys.
_SOFTWARE: Final = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share", "games")
_SETTINGS: Final = ("/etc", "/usr/etc", "/usr/local/etc")
_SYSTEM: Final = (
    *(f"{prefix}/{name}" for prefix in ("", "/usr", "/usr/local") for name in _SOFTWARE),
    *_SETTINGS,
    *("/proc", "/sys", "/nix/store", "/gnu/store", "/snap", "/var/lib/dpkg", "/var/lib/rpm", "/var/cache/fontconfig"),
    *("/var/lib/ca-certificates", "/etc/resolv.conf"),  # The second is often a link to somewhere in /run.
)
_DEVICES: Final = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx")
# The C library asks these for the names of users and of hosts.
_USER_SERVICES: Final = ("/run/systemd/userdb", "/var/lib/sss/pipes/nss")
_HOST_SERVICES: Final = ("/run/systemd/resolve", "/run/nscd")
_SHIPPED_TOKENS: Final = "/etc/pidd-serve"


class Places:
    """The real paths that matter to one run's sandbox."""

    def __init__(self, layout: Layout, options: Options) -> None:
        self._options = options
        self._run = os.path.realpath(layout.dir)
        self.user_home = os.path.realpath(os.path.expanduser("~"))
        self._own = [os.path.realpath(path) for path in (layout.work, layout.tmp, layout.home)]
        given = [*self._own, *map(os.path.realpath, options.allow_write)]
        allowed = (real_path(os.fspath(path), given) for path in options.allow_write)
        self.writable = [*self._own, *filter(None, allowed)]
        secrets = layout.token, options.token_file, options.webhook_secret_file
        self._tokens = [os.path.realpath(path) for path in secrets if path]
        self._host = Root.of_run(layout.dir)
        self._store = os.path.realpath(layout.store.parent)

    def check(self) -> None:
        """Raise `UsageError` for settings under which the sandbox could not keep its word."""
        options = self._options
        for flag, paths in (("--allow-read", options.allow_read), ("--allow-write", options.allow_write)):
            for path in paths:
                real = os.path.realpath(path)
                if is_within_any(real, self._own):
                    continue
                if not os.path.exists(real):
                    raise UsageError(f"{flag} names {path}, which does not exist. Create it, or check the path.")
                if real_path(os.fspath(path), self.writable) is None and not is_within_any(real, self.writable):
                    raise UsageError(
                        f"{flag} names {path}, by way of a link that a confined command could change. Give {real}."
                    )
                if real in self._tokens or any(map(is_run, ancestry(real))):
                    raise UsageError(
                        f"{flag} names {path}, which is a token or part of a run. No confined command may have those."
                    )
        # A rule covers all that is beneath it, and new files can be made only under a rule for the whole directory.
        kept = {self._store: "the run's store", **dict.fromkeys(self._tokens, "the token")}
        for path in self.writable:
            others = dict.fromkeys(_runs_in(path) if path not in self._own else (), "another run")
            for secret, what in (kept | others).items():
                if is_within(secret, path):
                    raise UsageError(
                        f"Confined commands may write in {path}, and that holds {what} ({secret}). "
                        "Move it out of there, or give --allow-write a narrower path."
                    )
            if path not in self._own and is_within(self.user_home, path):
                raise UsageError(
                    f"--allow-write {path} covers the home directory, whose start-up files run outside the sandbox. "
                    "Name the directories in it that are needed."
                )

    def rules(self, command: Sequence[str], env: Mapping[str, str], cwd: str) -> Iterator[tuple[str, int]]:
        """Each path that a child may use, with its Landlock rights. Some may not exist."""
        yield from ((path, landlock.WRITE) for path in (*self.writable, *_DEVICES))
        for path in _USER_SERVICES + (_HOST_SERVICES if self._options.network == "on" else ()):
            yield os.path.realpath(path), landlock.CONNECT
        system = set(map(os.path.realpath, _SYSTEM))

        def resolve(path: str) -> str | None:
            real = real_path(path, self.writable)
            return None if real is None or is_within_any(real, [self._run, *self.writable]) else real

        needs = ProgramNeeds(env, cwd, self.user_home, system, resolve)
        needs.add_command(command)
        needs.add_command([sys.executable])  # It counts among the system's programs, on PATH or not.
        given = set(filter(None, (real_path(os.fspath(path), self.writable) for path in self._options.allow_read)))
        closed = self._closed(given | system | needs.readable)
        for path in given:
            yield from _all_but(path, closed | set(_runs_in(path)))
            yield path, landlock.LIST
        # A system account's home may be /bin or the like.
        closed |= {self.user_home, _SHIPPED_TOKENS, *_private_settings()} - system
        for path in system | needs.readable:
            yield from _all_but(path, closed)
        # The right to list a directory holds for all beneath it, so it would show the names in a run or a home.
        for path in system | needs.readable:
            if not any(is_within(each, path) for each in (self._run, self.user_home)):
                yield path, landlock.LIST
        for path in needs.listable:
            private = any(is_within(each, path) for each in (self._run, self.user_home)) or any(_runs_in(path))
            yield path, landlock.LIST_ALONE if private else landlock.LIST

    def _closed(self, readable: set[str]) -> set[str]:
        """What no rule may cover, whoever asks for it."""
        credentials = filter(None, map(os.environ.get, ("CREDENTIALS_DIRECTORY", "TOKEN_SOURCE")))
        closed = {self._run, self._store, *self._tokens, *map(os.path.realpath, credentials)}
        if self._host:
            closed.update(map(os.path.realpath, self._host.contents()))
        elif is_within_any(beside := os.path.dirname(self._run), readable):
            for run in (Layout(entry.path) for entry in entries(beside) if is_run(entry.path)):
                closed |= {str(run.dir), os.path.realpath(run.token_link)}
        return closed


def _all_but(path: str, closed: set[str]) -> Iterator[tuple[str, int]]:
    """Rules to read `path`, less what is closed. Rules can only allow, so a directory above those is taken apart."""
    if path in closed:
        return
    if not (beneath := {each for each in closed if is_within(each, path)}):
        yield path, landlock.READ
        return
    for entry in entries(path):
        if not entry.is_symlink() and not (entry.is_dir() and is_run(entry.path)):
            yield from _all_but(entry.path, beneath)


def _private_settings() -> Iterator[str]:
    """What in /etc we can read although the public cannot. Root owns the password hashes and the host's keys."""
    directories = [os.path.realpath(path) for path in _SETTINGS]
    while directories:
        for entry in entries(directories.pop()):
            if entry.is_symlink():
                continue
            try:
                public = entry.stat().st_mode & stat.S_IROTH
            except OSError:
                continue
            if public and entry.is_dir():
                directories.append(entry.path)
            elif not public and os.access(entry.path, os.R_OK):
                yield entry.path


def _runs_in(path: str, depth: int = 3) -> Iterator[str]:
    """The runs near the top of a directory. Searching all of a large one would hold up every start."""
    for entry in entries(path) if depth and path not in ("/proc", "/sys") else ():
        if entry.is_dir(follow_symlinks=False) and entry.name not in ("node_modules", ".git"):
            yield from [entry.path] if is_run(entry.path) else _runs_in(entry.path, depth - 1)
