"""The operations on `/files/{path}`."""

from __future__ import annotations

from typing import Final

from pidd_serve.http.openapi.operations import Operation, as_json, number
from pidd_serve.http.openapi.schemas import STRING, ref
from pidd_serve.limits import MAX_PAGE_FILES

_PATH: Final = {"name": "path", "in": "path", "required": True, "description": "Relative to work/.", "schema": STRING}
_BYTES: Final = {"application/octet-stream": {"schema": {**STRING, "format": "binary"}}}
_MISSING: Final = {404: "NOT_FOUND: no such file."}

FILE_OPERATIONS: Final = {
    "/files/{path}": Operation(
        "getFile",
        "Download a file, or list a directory. A chat token gets only the files that messages attach.",
        _BYTES | as_json(ref("Listing")),
        parameters=[
            _PATH,
            {"name": "after", "in": "query", "description": "The `next` of the page before.", "schema": STRING},
            number("limit", f"List at most this many ({MAX_PAGE_FILES}).", least=1),
        ],
        refusals=_MISSING,
    ),
    "PUT /files/{path}": Operation(
        "putFile",
        "Store a file, all or nothing. A chat token may store only new files under uploads/.",
        as_json(ref("Uploaded")),
        parameters=[_PATH],
        refusals={
            409: "CONFLICT: a directory or a file is in the way.",
            413: "TOO_LARGE: the file is over --max-upload, or over a chat token's limit.",
            429: "QUOTA: a chat token has uploaded all that it may.",
            507: "DISK_FULL.",
        },
        raw_body=_BYTES,
    ),
    "DELETE /files/{path}": Operation(
        "deleteFile",
        "Remove a file, a link or an empty directory.",
        as_json(ref("FileDeleted")),
        parameters=[_PATH],
        refusals={**_MISSING, 409: "CONFLICT: the directory is not empty."},
    ),
}
