"""Listening sockets: our own, and one that a host hands down."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import stat
from collections.abc import Callable
from typing import Final, NamedTuple

from pidd_serve.errors import BadStoreError, UsageError
from pidd_serve.http.guard import is_loopback
from pidd_serve.options import StrPath
from pidd_serve.process.supervisor_link import IF_LOST_VARIABLE, LINK_VARIABLE, SupervisorLink
from pidd_serve.util import system

INHERITED_FD: Final = 3
_BACKLOG: Final = 4096
_HOST_VARIABLES: Final = ("LISTEN_PID", "LISTEN_FDS", "NOTIFY_SOCKET", "LISTEN_FDNAMES", "LISTEN_PIDFDID")
_FAMILIES: Final = (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)


class Address(NamedTuple):
    host: str = ""
    port: int = 0
    path: str | None = None  # Of a Unix socket.

    @classmethod
    def parse(cls, text: str) -> Address:
        if text.startswith("unix:") and text != "unix:" and "\0" not in text:
            return cls(path=os.path.abspath(os.path.expanduser(text.removeprefix("unix:"))))
        host, _, port = text.strip().removeprefix("http://").removesuffix("/").rpartition(":")
        bracketed = host.startswith("[") and host.endswith("]")
        host = host[1:-1] if bracketed else host
        if (
            not host
            or (":" in host and not bracketed)
            or not (port.isascii() and port.isdigit() and len(port) <= 5)
            or int(port) > 65535
        ):
            raise UsageError(
                f"--listen must be HOST:PORT or unix:PATH, such as 127.0.0.1:8700 or [::1]:8700, not {text!r}."
            )
        return cls(host, int(port))

    @classmethod
    def of(cls, listener: socket.socket) -> Address:
        name = listener.getsockname()
        if listener.family == socket.AF_UNIX:
            return cls(path=os.fsdecode(name).replace("\0", "@"))  # As systemd writes an abstract name.
        return cls(name[0], name[1])

    @property
    def is_file(self) -> bool:
        """Whether a file's permissions decide who may connect."""
        return self.path is not None and not self.path.startswith("@")

    def __str__(self) -> str:
        if self.path is not None:
            return f"unix:{self.path}"
        return f"http://[{self.host}]:{self.port}" if ":" in self.host else f"http://{self.host}:{self.port}"

    def check_private(self, tokens: tuple[str, ...]) -> None:
        # An abstract Unix socket has no permissions, but it does not leave the machine.
        if self.path is None and not tokens and not is_loopback(self.host):
            raise UsageError(
                f"{self} is beyond loopback, where anyone who can reach it could drive the run. "
                "Add --token-file, or listen on 127.0.0.1."
            )


class Listener:
    """A listening socket. `close` never shuts it down, which would end it for a host that shares it."""

    def __init__(
        self, sock: socket.socket, address: Address, *, inherited: bool, link: SupervisorLink | None = None
    ) -> None:
        self.link = link  # To the supervisor that holds this socket too.
        self.socket, self.address, self.inherited = sock, address, inherited
        self._own_file = None if inherited or address.path is None else os.stat(address.path)
        if address.path is None:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sock.set_inheritable(False)

    @classmethod
    def bind(cls, address: Address) -> Listener:
        try:
            if address.path is not None:
                return cls(_bind_unix(address.path), address, inherited=False)
            found = socket.getaddrinfo(address.host.encode(), address.port, type=socket.SOCK_STREAM)
            family, _, _, _, name = min(found, key=lambda each: each[0] != socket.AF_INET)
            sock = socket.create_server(name, family=family, backlog=_BACKLOG)
        except (OSError, UnicodeError, ValueError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else error
            raise UsageError(f"Cannot listen on {address}: {cause}. Choose another address with --listen.") from None
        return cls(sock, Address.of(sock), inherited=False)

    def close(self) -> None:
        if self._own_file and self.address.path:
            with contextlib.suppress(OSError):
                if os.path.samestat(self._own_file, os.stat(self.address.path)):
                    os.unlink(self.address.path)
        self._own_file = None
        self.socket.close()


class Inheritance(NamedTuple):
    """What a host passed to this process."""

    listener: Listener | None
    notify_socket: str | None
    if_lost: str | None = None  # Given once the directory has been served: how to start afresh if it has gone since.

    @classmethod
    def take(cls) -> Inheritance:
        """Take it out of the environment, so that no child mistakes it for its own."""
        return cls._take_sockets()._replace(if_lost=os.environ.pop(IF_LOST_VARIABLE, None))

    def refuse_lost(self, dir: StrPath, is_there: Callable[[], bool]) -> None:
        """A new run in its place would take the old one's requests a second time."""
        if self.if_lost and not is_there():
            raise BadStoreError(
                f"{dir} was served before, and its data has gone. Restore it from a backup, or {self.if_lost}."
            )

    @classmethod
    def _take_sockets(cls) -> Inheritance:
        pid, count, notify_socket, *_ = (os.environ.pop(name, None) for name in _HOST_VARIABLES)
        if handed := os.environ.pop(LINK_VARIABLE, None):
            fd, link, address = handed.split(" ", 2)
            sock = socket.socket(fileno=int(fd))
            # The socket's own name will not do: a long path was bound through the supervisor's descriptors.
            named = Address(path=address.removeprefix("unix:")) if address.startswith("unix:") else Address.of(sock)
            return cls(Listener(sock, named, inherited=True, link=SupervisorLink(int(link))), None)
        if count in (None, "", "0") or pid not in (None, str(os.getpid())):
            return cls(None, notify_socket)
        try:
            sock = socket.socket(fileno=INHERITED_FD)
        except OSError as error:
            raise UsageError(
                f"LISTEN_FDS is set, but descriptor 3 is no socket ({error.strerror}). Unset it."
            ) from None
        if count != "1" or sock.family not in _FAMILIES or sock.type != socket.SOCK_STREAM or _is_connected(sock):
            sock.detach()
            raise UsageError(
                "The host must pass exactly one listening TCP or Unix socket: one ListenStream=, and Accept=no."
            )
        return cls(Listener(sock, Address.of(sock), inherited=True), notify_socket)


def _is_connected(sock: socket.socket) -> bool:
    try:
        sock.getpeername()
    except OSError:
        return False
    return True


def _bind_unix(path: str) -> socket.socket:
    with contextlib.ExitStack() as cleanup, system.socket_path(path) as name:
        if os.path.lexists(path):
            _remove_stale(path, name)
        sock = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        sock.bind(name)
        os.chmod(path, 0o600)  # Nobody can connect before `listen`.
        sock.listen(_BACKLOG)
        cleanup.pop_all()
    return sock


def _remove_stale(path: str, name: str) -> None:
    """Remove the socket that a killed process left, and nothing else."""
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError(errno.EEXIST, path)
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(name) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, path)
    os.unlink(path)
