"""`HostClient`: a host's routes as async methods."""

from __future__ import annotations

from collections.abc import AsyncGenerator

from pidd_serve.client.base import Client
from pidd_serve.client.door import DoorClient
from pidd_serve.errors import GoneError, UnavailableError
from pidd_serve.protocol.wire import Json
from pidd_serve.run.root import checked_name


class IncompleteListError(UnavailableError):
    """All items have been given, except those of a peer that is down."""


class HostClient(Client):
    """An async client for a host, with the errors and retries of `DoorClient`.

    `target` is a URL, `unix:PATH`, or the host's directory, which also supplies the token. The other arguments are
    those of `DoorClient`.
    """

    def run(self, name: str, token: str | None = None) -> DoorClient:
        """A `DoorClient` for one run, which needs no closing.

        It uses this client's connections and retry times, and its token unless it is given another. The first submit
        creates the run.
        """
        return DoorClient.over(self._transport.for_run(checked_name(name), token))

    async def create(self, name: str, *, from_run: str | None = None) -> Json:
        """`PUT /runs/NAME`.

        Create a run, or fork `from_run`, and give its item of the list. A run that exists is left as it is.
        """
        body = {} if from_run is None else {"from": from_run}
        return await self._transport.call(_route(name), body, method="PUT")

    async def delete(self, name: str) -> Json:
        """`DELETE /runs/NAME`.

        Stop a run and remove it. Deleting it again is harmless, so a call whose reply was lost can be repeated.
        """
        try:
            return await self._transport.call(_route(name), method="DELETE")
        except GoneError:
            return {"name": name, "result": "deleted"}

    async def info(self, name: str) -> Json:
        """`GET /runs/NAME`.

        A run's item of the list. Unlike its `status()`, this wakes nothing.
        """
        return await self._transport.call(_route(name))

    async def runs(
        self, *, state: str | None = None, q: str | None = None, after: str | None = None, limit: int | None = None
    ) -> Json:
        """`GET /runs`.

        One page, `{runs, next}`. `q` is text that the names must hold.
        """
        return await self._transport.call("/runs", query={"state": state, "q": q, "after": after, "limit": limit})

    async def asks(self, *, after: str | None = None, limit: int | None = None) -> Json:
        """`GET /asks`.

        One page, `{asks, next}`.
        """
        return await self._transport.call("/asks", query={"after": after, "limit": limit})

    async def held(self, *, after: str | None = None, limit: int | None = None) -> Json:
        """`GET /held`.

        One page, `{held, next}`.
        """
        return await self._transport.call("/held", query={"after": after, "limit": limit})

    async def counts(self) -> Json:
        """`GET /counts`.

        `{runs, asks, held}`, where `runs` has a count for each state.
        """
        return await self._transport.call("/counts")

    def iter_runs(self, *, state: str | None = None, page_size: int | None = None) -> AsyncGenerator[Json]:
        """Every run, by name.

        Pages are fetched as the loop reaches them.
        """
        return self._items("runs", {"state": state, "limit": page_size})

    def iter_asks(self, *, page_size: int | None = None) -> AsyncGenerator[Json]:
        """Every open ask.

        Each has its `run`.
        """
        return self._items("asks", {"limit": page_size})

    def iter_held(self, *, page_size: int | None = None) -> AsyncGenerator[Json]:
        """The held turns.

        Each has its `run`.
        """
        return self._items("held", {"limit": page_size})

    async def deploy(self, *, force: bool = False) -> Json:
        """`POST /deploy`.

        Load the app as it is on the host's disk. Raises `DeployFailedError` if the old code goes on serving.
        """
        # Sent twice, it would drain every instance twice.
        return await self._transport.call("/deploy", {"force": force}, once=True, waits=True)

    async def health(self) -> Json:
        """`GET /health`.

        Raises `UnavailableError` at once if the host cannot open runs.
        """
        return await self._transport.call("/health", retry=False)

    async def peers(self) -> Json:
        """`GET /peers`.

        The standing of a host that has `--peers`: its `index`, and whether its set is `confirmed`.
        """
        return await self._transport.call("/peers")

    async def metrics(self) -> str:
        """`GET /metrics`, in Prometheus's text format."""
        return await self._transport.text("/metrics")

    async def openapi(self) -> Json:
        """`GET /openapi.json`."""
        return await self._transport.call("/openapi.json")

    async def _items(self, kind: str, query: Json) -> AsyncGenerator[Json]:
        """If a peer is down, this gives the items of the others and then raises, so that no list looks whole."""
        after, missing = None, dict[int, str]()
        while True:
            page = await self._transport.call(f"/{kind}", query={**query, "after": after})
            for item in page[kind]:
                yield item
            missing |= {peer["index"]: peer["message"] for peer in page.get("missing", ())}
            if (after := page["next"]) is None:
                break
        if missing:
            raise IncompleteListError(f"The list lacks the {kind} of a peer. {' '.join(missing.values())}")


def _route(name: str) -> str:
    # The host checks names too, but one such as "a/../b" would reach it as another run's.
    return f"/runs/{checked_name(name)}"
