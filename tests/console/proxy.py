"""A TCP proxy on loopback that fails as networks do."""

import contextlib
import socket
import threading

_BYTES = 65536


class Proxy:
    def __init__(self, address):
        last = address.rpartition(":")[2]
        on_path = address.startswith("unix:")
        self._family, self._server = (socket.AF_UNIX, last) if on_path else (socket.AF_INET, ("127.0.0.1", int(last)))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.struck = []  # The pattern of each fault that has happened.
        self.flowing = threading.Event()
        self._faults, self._links, self._down = [], [], False
        threading.Thread(target=self._accept, daemon=True).start()

    def swallow(self, pattern):
        """The next request with these bytes never arrives, and its connection stays open."""
        self._faults.append((pattern, "request"))

    def swallow_reply(self, pattern):
        self._faults.append((pattern, "reply"))

    def stall(self, pattern):
        """The next request with these bytes stops there until `flowing` is set."""
        self._faults.append((pattern, "stall"))

    def silence(self):
        """The connections that are open stay so, and carry nothing more."""
        for link in self._links:
            link.muted = {"request", "reply"}

    def cut(self):
        """Close every connection, and each new one until `mend`."""
        self._down = True
        for link in self._links:
            link.close()

    def mend(self):
        self._down = False

    def close(self):
        self.cut()
        self.flowing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                link = _Link(self._listener.accept()[0], socket.socket(self._family))
                self._links.append(link)
                threading.Thread(target=self._pass_requests, args=(link,), daemon=True).start()

    def _pass_requests(self, link):
        with contextlib.suppress(OSError), contextlib.closing(link):
            if self._down:
                return
            link.server.connect(self._server)
            threading.Thread(target=link.pass_replies, daemon=True).start()
            while data := link.client.recv(_BYTES):
                for fault in [each for each in self._faults if each[0].encode() in data][:1]:
                    self._faults.remove(fault)
                    link.muted.add(fault[1])
                    self.struck.append(fault[0])
                    if fault[1] == "stall":
                        self.flowing.wait()
                if "request" not in link.muted:
                    link.server.sendall(data)


class _Link:
    def __init__(self, client, server):
        self.client, self.server, self.muted = client, server, set()

    def pass_replies(self):
        with contextlib.suppress(OSError):
            while data := self.server.recv(_BYTES):
                if "reply" not in self.muted:
                    self.client.sendall(data)
        if not self.muted & {"request", "reply"}:
            self.close()

    def close(self):
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()
