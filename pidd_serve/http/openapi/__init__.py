"""`GET /openapi.json`, for a door and for a host."""

from pidd_serve.http.openapi.door import serve

__all__ = ["serve"]
