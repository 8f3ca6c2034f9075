"""Starts the contenders, and talks to them with as little client in the way as possible."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("PIDD_TEST_CACHE") or HERE.parent / ".cache").absolute()
PEERS = ("pi-turn", "pi-journal", "dbos", "workerd", "workerd-threads", "rivet")
COMMAND = str(Path(sys.executable).with_name("pidd-serve"))
HANG_S = 120


def install_peers():
    subprocess.run([HERE / "peers/setup", CACHE / "peers"], check=True, stdout=sys.stderr)


def scratch():
    """On the checkout's disk: a temporary directory may be in memory, where a sync costs nothing."""
    CACHE.mkdir(exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE)


def free_port(count=1):
    """The first of so many free ports in a row."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe, contextlib.suppress(OSError, OverflowError):
            port = probe.getsockname()[1]
            for other in range(port + 1, port + count):
                socket.create_server(("127.0.0.1", other)).close()
            return port


class Connection:
    """One kept connection, for replies that have a length or are chunked."""

    def __init__(self, port):
        self.headers = ""  # Any further lines for each request.
        self.socket = socket.create_connection(("127.0.0.1", port), HANG_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._file = self.socket.makefile("rb", 1 << 20)

    def send(self, path, body=None):
        data = b"" if body is None else json.dumps(body).encode()
        head = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}"
        self.socket.sendall(f"{head}\r\n{self.headers}\r\n".encode() + data)

    def chunks(self):
        status, length = self._file.readline(), None
        while (line := self._file.readline()) not in (b"\r\n", b""):
            if line.lower().startswith(b"content-length:"):
                length = int(line[15:])
        if not status.startswith(b"HTTP/1.1 200"):
            raise RuntimeError(f"{status!r}: {self._file.read(length or 0)[:300]!r}")
        if length is not None:
            yield self._file.read(length)
            return
        while size := int(self._file.readline(), 16):
            yield self._file.read(size)
            self._file.read(2)
        self._file.readline()

    def call(self, path, body=None):
        self.send(path, body)
        return b"".join(self.chunks())

    def turn(self, request_id, content="hello"):
        reply = json.loads(self.call("/submit", {"requestId": request_id, "content": content, "wait": True}))
        if reply["turn"]["state"] != "done":
            raise RuntimeError(reply)
        return reply

    def snapshot(self, query=""):
        """Open a stream and read its first frame. Returns the frame's size."""
        self.send("/events" + query)
        self.stream, size = self.chunks(), 0
        for chunk in self.stream:
            size += len(chunk)
            if chunk.endswith(b"\n\n"):
                return size
        raise RuntimeError("the stream ended inside its snapshot")

    def close(self):
        self._file.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class Server:
    """A contender's process. Ours are "turns" (echo), or the name of an app in apps.py."""

    def __init__(self, name, dir, *flags, command="run"):
        self.port = free_port(4 if name == "rivet" else 1)  # Its engine takes the next three.
        if name in PEERS:
            words = [HERE / "peers/start", CACHE / "peers", name, dir, self.port]
            os.makedirs(dir, exist_ok=True)
        elif name == "floor":
            words = [sys.executable, HERE / "floor.py", self.port]
        else:
            app = [] if name == "turns" else ["--app", f"{HERE / 'apps.py'}:{name}"]
            words = [COMMAND, command, dir, "--listen", f"127.0.0.1:{self.port}", *app, *flags]
        self._log = Path(f"{dir}.log")
        with open(self._log, "ab") as log:
            self.started = time.perf_counter()
            self.process = subprocess.Popen(list(map(str, words)), stdout=log, stderr=log)

    def connect(self):
        while True:
            try:
                return Connection(self.port)
            except ConnectionRefusedError:
                if self.process.poll() is not None or time.perf_counter() - self.started > HANG_S:
                    raise RuntimeError(self._log.read_text()[-2000:]) from None
                time.sleep(0.001)

    def status(self):
        with self.connect() as connection:
            return json.loads(connection.call("/status"))

    def until_idle(self):
        """Acknowledgements can outrun turns."""
        deadline = time.monotonic() + HANG_S
        while self.status()["busy"]["kind"] != "idle":
            if time.monotonic() > deadline:
                raise RuntimeError("the run never went idle")
            time.sleep(0.005)

    def memory_mib(self, field="VmRSS"):
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
