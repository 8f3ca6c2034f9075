"""The web console: the files beside this one, joined into pages that load nothing else."""

from __future__ import annotations

import base64
import functools
import hashlib
import posixpath
import re
from importlib import resources
from typing import Final, Literal, TypeAlias

from starlette.responses import Response

from pidd_serve.http.call import Call

# A run's page, the same under a host, or the host's own.
Place: TypeAlias = Literal["alone", "hosted", "host"]

_STYLES: Final = {
    "run": ("theme", "frame", "cards", "conversation", "dock", "prose", "panel", "timeline"),
    "host": ("theme", "frame", "cards", "host"),
}
# The scripts are ES modules that import by name, with no renaming and no cycle. Once joined they share one scope.
_IMPORT: Final = re.compile(r'^import \{[^}]*\} from "([\w./-]+)";\n', re.MULTILINE)
_EXPORT: Final = re.compile(r"^export ", re.MULTILINE)

_POLICY: Final = (
    "default-src 'none'; script-src '{script}'; style-src '{style}'; img-src data:; connect-src 'self'; "
    # Trusted Types with no policy make innerHTML and its kin throw. In a frame, a click on Approve could be stolen.
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types 'none'"
)


async def serve(call: Call, place: Place = "alone") -> None:
    page, headers = _page(place)
    fresh = headers["etag"].encode() in call.headers.get(b"if-none-match", b"")
    await call.respond(Response(None, 304, headers) if fresh else Response(page, 200, headers, "text/html"))


@functools.cache
def _page(place: Place) -> tuple[bytes, dict[str, str]]:
    kind = "host" if place == "host" else "run"
    style = "\n".join(_read(f"styles/{name}.css") for name in _STYLES[kind])
    libraries = [_markdown_parser()] if kind == "run" else []
    script = "\n".join([*libraries, *_modules(f"scripts/{kind}/main.js", {}).values()])
    page = _read("page.html").replace("<body>", f'<body data-place="{place}">\n{_read(f"{kind}.html")}')
    page = page.replace("<style></style>", f"<style>{style}</style>")
    page = page.replace('<script type="module"></script>', f'<script type="module">{script}</script>')
    return page.encode(), {
        "content-security-policy": _POLICY.format(script=_digest(script), style=_digest(style)),
        "cache-control": "no-cache",
        "etag": f'"{_digest(page)}"',
        # Under no-referrer some browsers send "Origin: null" with the page's own posts, which the door refuses.
        "referrer-policy": "same-origin",
        "x-content-type-options": "nosniff",
        "x-dns-prefetch-control": "off",
    }


def _markdown_parser() -> str:
    """It defines the global `markdownit`. Its licences go wherever it does, and its source map is not served."""
    code = _read("vendor/markdown-it.umd.min.js").partition("//# sourceMappingURL=")[0]
    return f"/*\n{_read('vendor/LICENSES.txt')}*/\n{code}"


def _modules(path: str, found: dict[str, str]) -> dict[str, str]:
    """Add a module's code to `found`, after that of the modules which it imports."""
    if path not in found:
        source = _read(path)
        for imported in _IMPORT.findall(source):
            _modules(posixpath.normpath(f"{path}/../{imported}"), found)
        found[path] = _EXPORT.sub("", _IMPORT.sub("", source))
    return found


def _read(path: str) -> str:
    return resources.files(__name__).joinpath(path).read_text("utf-8")


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
