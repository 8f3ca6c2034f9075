"""Which MCP servers to use: from `--mcp`, and from the `mcpServers` files that other clients read too."""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final
from urllib.parse import parse_qsl, urlsplit

from pidd_serve.access.secrets import is_secret, url_passwords
from pidd_serve.errors import UsageError
from pidd_serve.harnesses.commands import command_argv, need_extra
from pidd_serve.protocol.wire import Json

_URL: Final = re.compile(r"[a-z]+://", re.IGNORECASE)
# Editors allow comments, and a comma after the last item. A string is matched first, so that it is passed over.
_COMMENT: Final = re.compile(r'("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*(?s:.*?)\*/')
_LAST_COMMA: Final = re.compile(r'("(?:[^"\\]|\\.)*+")|,(?=\s*[}\]])')
_VARIABLE: Final = re.compile(r"\$\{(?:env:)?([A-Za-z_][\w:.]*?(?:-\w[\w-]*)?)(?::-([^}]*))?\}")
_HEADER: Final = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", re.ASCII)
# Each client has its own name for an address, and for the transport of today.
_URL_KEYS: Final = ("url", "serverUrl", "httpUrl")
_TYPES: Final = ("stdio", "http", "streamablehttp", "sse")


@dataclass(frozen=True)
class Program:
    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    # In `work/`, a model with the file tools could plant the code that `python -m` or `npx` then runs.
    cwd: Path = field(default_factory=Path.cwd)

    @property
    def shown(self) -> str:
        """Its arguments are left out, since they may hold a key that we do not know."""
        return Path(self.argv[0]).name

    def secrets(self) -> list[str]:
        return [value for name, value in self.env.items() if is_secret(name, value)]


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: dict[str, str] = field(default_factory=dict)
    sse: bool = False  # It is known to speak only the older transport, HTTP with server-sent events.

    @property
    def shown(self) -> str:
        """The rest of the address is left out, since it may hold a key."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    def secrets(self) -> list[str]:
        found = [
            value.rpartition(" ")[2]  # Less a scheme, such as Bearer.
            for name, value in (*self.headers.items(), *parse_qsl(urlsplit(self.url).query))
            if re.search("auth|cookie", name, re.IGNORECASE) or is_secret(name.replace("-", "_"), value)
        ]
        return found + url_passwords(self.url)


@dataclass(frozen=True)
class ServerConfig:
    label: str  # What messages call it.
    target: Program | Endpoint
    file: str | None = None
    only: list[str] | None = None
    without: list[str] = field(default_factory=list)

    def offers(self, tool: str) -> bool:
        return tool not in self.without and (self.only is None or tool in self.only)

    def files(self) -> list[str]:
        """Those that decide what it runs."""
        program = self.target if isinstance(self.target, Program) else Program([])
        return [*filter(os.path.isfile, [self.file or "", *(str(program.cwd / word) for word in program.argv)])]


def server_configs(named: Sequence[str], files: Sequence[str | os.PathLike[str]]) -> list[ServerConfig]:
    """Raises `UsageError` for whatever can be found wrong without starting a server."""
    if named or files:
        need_extra("--mcp" if named else "--mcp-config", "model", "mcp")
    servers = []
    for number, text in enumerate(named, 1):
        text = text.strip()
        target = Endpoint(_checked_url("--mcp", text)) if _URL.match(text) else Program(command_argv("--mcp", text))
        servers.append(ServerConfig(f"--mcp server {number} ({target.shown})", target))
    entries: dict[str, tuple[str, object]] = {}  # A later file overrides an earlier one's server of the same name.
    for file in files:
        path = os.path.abspath(os.path.expanduser(file))
        entries |= {name: (path, entry) for name, entry in _read(path).items()}
    for name, (path, entry) in entries.items():
        if server := _Entry(f"--mcp-config {path}: the server {name!r}", entry).server(f"MCP server {name!r}"):
            servers.append(replace(server, file=path))
    return servers


def _read(path: str) -> Json:
    def unique(pairs: list[tuple[str, Any]]) -> Json:
        names = [name for name, _ in pairs]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(f"--mcp-config {path} has {twice[0]!r} twice in one object. Keep one.")
        return dict(pairs)

    try:
        text = Path(path).read_text("utf-8-sig")
        for extra in (_COMMENT, _LAST_COMMA):  # Blanked, so that an error's line and column stay right.
            text = extra.sub(lambda found: found[1] or re.sub(".", " ", found[0]), text)
        config = json.loads(text, object_pairs_hook=unique)
    except OSError as error:
        raise UsageError(f"--mcp-config names the file {path!r}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"--mcp-config {path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--mcp-config {path} is not valid JSON: {error}.") from None
    servers = config.get("mcpServers", config.get("servers")) if isinstance(config, dict) else None
    if not isinstance(servers, dict):
        raise UsageError(f'--mcp-config {path} must have the form {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.')
    return servers


class _Entry:
    """One server in a file. No error quotes a value, which may be a key."""

    def __init__(self, where: str, entry: object) -> None:
        if not isinstance(entry, dict):
            raise UsageError(f'{where} must be an object with a "command" or a "url".')
        self._where, self._fields = where, {key: value for key, value in entry.items() if value is not None}

    def server(self, label: str) -> ServerConfig | None:
        """None if it is turned off."""
        if self._switch("disabled", False) or not self._switch("enabled", True):
            return None
        if "envFile" in self._fields:
            raise self._fault('has an "envFile", which is not read. Put its variables in "env", as ${NAME} if secret')
        type_ = re.sub(r"[-_\s]", "", (self._text("type") or self._text("transport")).lower())
        if type_ and type_ not in _TYPES:
            raise self._fault('must have the "type" stdio, http or sse')
        command, url = self._text("command").strip(), next(filter(None, map(self._text, _URL_KEYS)), "").strip()
        if bool(command) == bool(url):
            raise self._fault('must have either a "command" or a "url"')
        target = self._program(command) if command else self._endpoint(url, sse=type_ == "sse")
        only = self._texts("includeTools") if "includeTools" in self._fields else None
        return ServerConfig(label, target, None, only, self._texts("excludeTools") + self._texts("disabledTools"))

    def _program(self, command: str) -> Program:
        args, env, cwd = self._texts("args"), self._table("env"), Path(os.path.expanduser(self._text("cwd")))
        if not all(env) or any("=" in name or "\0" in name for name in env):
            raise self._fault('has a name in "env" that no variable can have')
        if not os.path.isdir(cwd):
            raise self._fault(f'has the "cwd" {str(cwd)!r}, which is no directory')
        program = os.path.expanduser(command)
        program = str(cwd.absolute() / program) if "/" in program else program
        if found := shutil.which(program, path=env.get("PATH")):
            command = shlex.join([found, *args])
        elif args or len(command.split()) == 1:  # Otherwise it is a whole command line, as some clients allow.
            command = shlex.join([program, *args])
        return Program(command_argv(self._where, command), env, cwd.absolute())

    def _endpoint(self, url: str, *, sse: bool) -> Endpoint:
        headers = {name.strip(): value.strip() for name, value in self._table("headers").items()}
        for name, value in headers.items():
            if not _HEADER.fullmatch(f"{name}\n{value}"):
                raise self._fault(f"has the header {name!r}, with a character that HTTP does not allow")
        return Endpoint(_checked_url(self._where, url), headers, sse)

    def _switch(self, key: str, default: bool) -> bool:
        value = self._fields.get(key, default)
        if not isinstance(value, bool):
            raise self._fault(f'must have true or false, without quotes, as its "{key}"')
        return value

    def _text(self, key: str) -> str:
        return self._expanded(key, self._fields.get(key, ""))

    def _texts(self, key: str) -> list[str]:
        values = self._fields.get(key, [])
        if not isinstance(values, list):
            raise self._fault(f'must have a list as its "{key}"')
        return [self._expanded(key, value) for value in values]

    def _table(self, key: str) -> dict[str, str]:
        values = self._fields.get(key, {})
        if not isinstance(values, dict):
            raise self._fault(f'must have an object as its "{key}"')
        return {name: self._expanded(key, value) for name, value in values.items() if value is not None}

    def _expanded(self, key: str, value: object) -> str:
        def variable(found: re.Match[str]) -> str:
            name, default = found.groups()
            if default is None and name not in os.environ:
                if key == "args" and name in self._table("env"):
                    return found[0]  # A shell, or a program such as mcp-remote, expands it from there.
                raise self._fault(f'uses {found[0]} in its "{key}", but no such variable is set')
            return os.environ.get(name) or default or ""

        if isinstance(value, int | float):  # A port, or true, written without quotes.
            return json.dumps(value)
        if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            raise self._fault(f'must have text in its "{key}"')
        return _VARIABLE.sub(variable, value)

    def _fault(self, what: str) -> UsageError:
        return UsageError(f"{self._where} {what}.")


def _checked_url(where: str, url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url):
            return url
    except ValueError:
        pass
    raise UsageError(f"{where} needs an address such as https://example.com/mcp, with no spaces in it.")
