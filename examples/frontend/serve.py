"""Serves index.html on one origin, and a door that allows that origin on another.

It checks that the page's origin may use the door and that no other may. With --stay it then keeps both up.
Run it with `.venv/bin/python examples/frontend/serve.py`.
"""

import contextlib
import functools
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from pidd_serve import read_run_status


def check(door: str, origin: str) -> None:
    """Make the requests that a browser makes for the page."""
    with httpx.Client(base_url=door, headers={"Origin": origin}, trust_env=False, timeout=60) as browser:
        assert "EventSource" in browser.get(origin).text
        wish = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type"}
        assert browser.options("/submit", headers=wish).headers["Access-Control-Allow-Origin"] == origin

        body = {"requestId": "check", "content": "hello", "wait": True}
        assert browser.post("/submit", json=body, headers={"Origin": "https://example.com"}).status_code == 403
        reply = browser.post("/submit", json=body)
        assert reply.headers["Access-Control-Allow-Origin"] == origin
        assert reply.json()["answer"]["text"] == "echo: hello"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        site, run = Path(scratch, "site"), Path(scratch, "run")
        site.mkdir()
        shutil.copy(Path(__file__).with_name("index.html"), site)
        pages = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=site))
        threading.Thread(target=pages.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{pages.server_port}"

        command = [sys.executable, "-m", "pidd_serve", "run", run, "--listen", "127.0.0.1:0", "--allow-origin", origin]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as instance:
            try:
                assert any(" serving " in line for line in instance.stderr), "the door did not start"
                door = read_run_status(run)["holder"]["address"]
                (site / "config.js").write_text(f'export const door = "{door}";\n')
                check(door, origin)
                print(f"The door at {door} takes requests from the page at {origin}", flush=True)
                if "--stay" in sys.argv:
                    with contextlib.suppress(KeyboardInterrupt):
                        instance.wait()
            finally:
                instance.terminate()


if __name__ == "__main__":
    main()
