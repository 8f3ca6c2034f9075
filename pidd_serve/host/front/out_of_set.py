"""The front of a host that has been in a set, and is started without `--peers`."""

from __future__ import annotations

from collections.abc import Iterable

from pidd_serve.errors import UnavailableError
from pidd_serve.host.code import Code
from pidd_serve.host.deploys import Deploys
from pidd_serve.host.fleet import Fleet
from pidd_serve.host.front.routes import HostRoutes
from pidd_serve.host.listing import Listing
from pidd_serve.host.peers.holdings import inherit, is_served_here
from pidd_serve.host.peers.membership import how_to_release, read_membership
from pidd_serve.http.call import Call, Receive
from pidd_serve.http.guard import Guard
from pidd_serve.util import logs, system


async def routes_alone(guard: Guard, fleet: Fleet, code: Code, listing: Listing, deploys: Deploys) -> HostRoutes:
    """It leaves the set for good if all the other hosts have been emptied."""
    catalog, root = fleet.catalog, fleet.catalog.root
    membership = read_membership(root)
    if awaited := membership and {*membership.holders.values()} - {*membership.released, *root.inherited_names()}:
        return StrayRoutes(guard, fleet, code, listing, deploys, awaited)

    def leave(_: Iterable[int]) -> None:
        root.peers.unlink(missing_ok=True)
        system.sync_path(root.dir)

    await inherit(catalog, leave)
    return HostRoutes(guard, fleet, code, listing, deploys)


class StrayRoutes(HostRoutes):
    """It serves the runs that are here. Any other name may be that of a run on another host."""

    def __init__(
        self, guard: Guard, fleet: Fleet, code: Code, listing: Listing, deploys: Deploys, awaited: Iterable[int]
    ) -> None:
        super().__init__(guard, fleet, code, listing, deploys)
        self._cause = (
            "This host is one of a set, but was started without --peers and --index. Give them again. "
            f"Or, to let it stand alone: {how_to_release(awaited)} Then restart it."
        )
        logs.warning("creating no runs", cause=self._cause)

    async def pass_on(self, call: Call, receive: Receive, name: str, route: str) -> bool:
        if self._admit_to_run(call, name, route) and not is_served_here(self._fleet.catalog, name):
            raise UnavailableError(f"The run {name!r} is not here, and may be on another host. {self._cause}")
        return False
