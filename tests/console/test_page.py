"""The page as it is served. What it does in a browser is tested under the marker `real`."""

import base64
import hashlib
import re
from pathlib import Path

from pidd_serve.http import console
from tests.support import Client

SOURCES = Path(console.__file__).parent


def test_the_page_needs_no_token_and_may_run_only_its_own_code(runs):
    token = runs.root / "token"
    token.touch(0o600)
    token.write_text("a-token-for-the-console")
    runs.dir = runs.root / "a-private-name"
    stranger = Client(runs.start("--token-file", token).address).http
    with stranger:
        reply = stranger.get("/")
        again = stranger.get("/", headers={"If-None-Match": reply.headers["etag"]})
        stale = stranger.get("/", headers={"If-None-Match": '"an-older-page"'})
        head = stranger.head("/")
        assert stranger.get("/status").status_code == 401

    assert (reply.status_code, reply.headers["content-type"]) == (200, "text/html; charset=utf-8")
    assert (again.status_code, again.content, stale.content) == (304, b"", reply.content)
    assert (head.status_code, head.content) == (200, b"")
    assert "a-private-name" not in reply.text and "a-token-for-the-console" not in reply.text

    policy = dict(rule.split(" ", 1) for rule in reply.headers["content-security-policy"].split("; "))
    for tag in ("script", "style"):
        (code,) = re.findall(rf"<{tag}[^>]*>(.*?)</{tag}>", reply.text, re.DOTALL)
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        assert policy.pop(f"{tag}-src") == f"'sha256-{digest}'"
    assert policy == {
        "default-src": "'none'",
        "img-src": "data:",
        "connect-src": "'self'",
        "base-uri": "'none'",
        "form-action": "'none'",
        "frame-ancestors": "'none'",
        "require-trusted-types-for": "'script'",
        "trusted-types": "'none'",
    }
    assert (SOURCES / "vendor/LICENSES.txt").read_text() in reply.text and "sourceMappingURL" not in reply.text

    # Each source opens with a comment on its job, which shows that the page has it.
    for source in [*SOURCES.glob("scripts/[cr]*/*"), *SOURCES.glob("styles/[!h]*")]:
        assert reply.text.count(source.read_text().partition("\n")[0]) == 1, source.name
    assert not re.search(r"^(import|export) ", reply.text, re.MULTILINE)


def test_the_wheel_has_every_source_of_the_page():
    from hatchling.builders.wheel import WheelBuilder

    root = SOURCES.parents[2]
    packed = {root / file.distribution_path for file in WheelBuilder(str(root)).recurse_included_files()}
    sources = {path for path in SOURCES.rglob("*") if path.suffix in (".html", ".css", ".js", ".txt")}
    assert SOURCES / "page.html" in sources
    assert sources <= packed
