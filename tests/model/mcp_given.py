"""Servers, files and replies that the MCP tests share."""

import json
import shlex
import sys
from pathlib import Path

SMALL_ARGV = [sys.executable, "-S", str(Path(__file__).with_name("stdio_server.py"))]
SMALL = shlex.join(SMALL_ARGV)

# Each with whether the model is to see an error, and a part of what it is to read. ID stands for the request's id.
BAD_REPLIES = [
    ('{"jsonrpc": "2.0", "id": ID, "error": "out of stock"}', True, "out of stock"),
    ('{"jsonrpc": "2.0", "id": ID, "error": {"message": "no code"}}', True, "no code"),
    ('{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "unreadable"}}', True, "unreadable"),
    ('{"jsonrpc": "2.0", "id": ID, "result": "a bare text"}', True, "a bare text"),
    ('{"jsonrpc": "2.0", "id": ID}', True, "breaks the protocol"),
    ('{"jsonrpc": "2.0", "id": ID, "result": {"content": [', True, "not valid JSON"),
    ('{"result": {"content": [,]}, "jsonrpc": "2.0", "id": ID}', True, "not valid JSON"),
    ('Working...{"jsonrpc": "2.0", "id": ID, "result": {"content": ["done"]}}', False, "done"),
    ('{"id": ID, "error": null, "result": {"content": "half \\ud83d"}}', False, "half \ufffd"),
    ('{"jsonrpc": "2.0", "id": ID, "result": {"structuredContent": {"mean": NaN}}}', False, '{"mean": null}'),
    ('{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "image", "data": "?"}, "rest"]}}', False, "]rest"),
    ('{"jsonrpc": "2.0", "id": ID, "result": {"content": [{"type": "json", "json": 42}]}}', False, "42"),
]


def config_file(directory, **servers):
    path = directory / "mcp.json"
    path.write_text(json.dumps({"mcpServers": servers}))
    return path
