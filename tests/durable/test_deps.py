"""What tools change in an agent's deps holds on every pass."""

import asyncio
import collections
import dataclasses
import datetime
import decimal
import json
import threading
import uuid

import pytest

pytest.importorskip("pydantic_ai")

from pydantic import BaseModel
from pydantic_ai import ModelRetry, RunContext
from pydantic_ai.capabilities import Hooks

from pidd_serve.harnesses.durable import changes
from pidd_serve.testing import TestRun
from tests.durable.given import shop, turns
from tests.model.given import CHAT, call

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("provider")]


class Item(BaseModel):
    name: str


@dataclasses.dataclass
class Cart:
    items: list = dataclasses.field(default_factory=list)
    client: object = dataclasses.field(default_factory=threading.Lock)


class PlainCart:
    def __init__(self):
        self.items = []


@dataclasses.dataclass(frozen=True)
class Address:
    city: str


def cart_agent(**options):
    agent, _ = shop(**options)

    @agent.tool
    async def add(ctx: RunContext, name: str, then: str = "") -> str:
        ctx.deps.items.append(Item(name=name))
        await asyncio.sleep(0)
        if then:
            raise ModelRetry("No.") if then == "retry" else ValueError("a bug")
        return "added"

    @agent.tool(requires_approval=True)
    def buy(ctx: RunContext) -> str:
        return "".join(item.name for item in ctx.deps.items)

    return agent


@pytest.mark.parametrize("make", [Cart, PlainCart, lambda: lambda t: Cart()], ids=["value", "plain", "function"])
@pytest.mark.parametrize("new_process", [False, True])
async def test_a_later_tool_sees_each_change_once(provider, tmp_path, make, new_process):
    provider.scripts = [f"{call('add', name='a')}\n{call('add', name='b', then='retry')}", call("buy")]
    app = turns(cart_agent(), deps=make())
    async with TestRun(app, tmp_path / "run") as run:
        await run.turn("go", "r")
    async with TestRun(turns(cart_agent(), deps=make()) if new_process else app, tmp_path / "run") as run:
        assert (await run.answer(True))["text"] == "got: ab"


async def test_a_replay_in_the_same_process_does_not_see_a_change_early(provider):
    agent, done = shop()

    @agent.tool(prepare=lambda ctx, tool: None if ctx.deps["used"] else tool)
    def coupon(ctx: RunContext) -> str:
        ctx.deps["used"] = True
        return "used"

    provider.scripts = [call("coupon"), call("refund", cents=5)]
    async with TestRun(turns(agent, deps={"used": False})) as run:
        await run.turn("go")
        assert (await run.answer(True))["state"] == "done" and done == [5]


@pytest.mark.parametrize(("make", "bought"), [(Cart, "ab"), (lambda: lambda t: Cart(), "")], ids=["value", "function"])
async def test_a_value_keeps_its_changes_from_turn_to_turn_across_parks(tmp_path, make, bought):
    for script in (call("add", name="a"), call("add", name="b"), call("buy")):
        async with TestRun(turns(cart_agent(), deps=make()), tmp_path / "run") as run:
            if (await run.turn(script, uuid.uuid4().hex))["asks"]:
                assert (await run.answer(True))["text"] == f"got: {bought}"


async def test_a_change_holds_when_a_hook_goes_on_from_the_tools_error(provider):
    agent = cart_agent(capabilities=[Hooks(tool_execute_error=lambda ctx, **_: "never mind")])
    provider.scripts = [call("add", name="a", then="raise"), call("buy")]
    async with TestRun(turns(agent, deps=lambda t: Cart())) as run:
        await run.turn("go")
        await run.crash()
        assert (await run.answer(True))["text"] == "got: a"


async def test_a_change_that_cannot_be_stored_fails_the_first_pass():
    agent, done = shop()

    @agent.tool
    def connect(ctx: RunContext) -> None:
        done.append("connect")
        ctx.deps.client = threading.Lock()

    async with TestRun(turns(agent, deps=lambda t: Cart()), replay=False) as run:
        failed = await run.turn(call("connect"), "r")
        assert failed["reason"] == "deps_changed"
        assert "deps.client" in failed["message"] and "return the new value" in failed["message"]
        assert (await run.resume("r"))["reason"] == "deps_changed" and done == ["connect"]


async def test_deps_that_are_a_client_may_renew_their_own_parts():
    agent, session = shop()[0], PlainCart()
    session.pool = PlainCart()

    @agent.tool
    def query(ctx: RunContext) -> str:
        ctx.deps.pool, ctx.deps.cursor = PlainCart(), PlainCart()
        return "rows"

    async with TestRun(turns(agent, deps=session)) as run:
        assert (await run.turn(call("query")))["text"] == "got: rows"


CART_APP = """
    import dataclasses
    from pydantic_ai import Agent, RunContext
    from pidd_serve.pydantic_ai import durable

    @dataclasses.dataclass
    class Item:
        name: str

    agent = Agent({model!r})

    @agent.tool
    def add(ctx: RunContext, name: str) -> None:
        note("add", name)
        ctx.deps.append(Item(name))

    @agent.tool(requires_approval=True)
    def buy(ctx: RunContext) -> str:
        return "".join(item.name for item in ctx.deps)

    app = App(Turns(durable(agent, deps=[]), replay=True))
"""


def test_changes_outlast_a_kill(runs, provider):
    runs.app(CART_APP.format(model=CHAT))
    provider.scripts = [call("add", name="a"), "say ok", call("add", name="b"), call("buy")]
    door = runs.start()
    door.turn("first", "go")
    door.submit("r", "go")
    ask = door.until_ask()
    door.kill()
    door = runs.start()
    door.post("/answer", id=ask["id"], answer=True)
    assert door.turn("r", "go")["answer"]["text"] == "got: ab" and runs.notes("add") == ["a", "b"]


async def test_a_deploy_that_drops_a_changed_field_does_not_stop_later_turns(tmp_path):
    agent, _ = shop()

    @agent.tool
    def count(ctx: RunContext) -> None:
        ctx.deps["totals"]["calls"] = 1

    async with TestRun(turns(agent, deps={"totals": {}}), tmp_path / "run") as run:
        await run.turn(call("count"), "old")
    async with TestRun(turns(agent, deps={}), tmp_path / "run") as run:
        assert (await run.turn("hello", "new"))["text"] == "got: hello"


@pytest.mark.parametrize(
    "new",
    [
        {},
        {"a": {"x": 2, 3: None}, "home": Address("Oslo")},
        {"a": [(1, 2), {3}, b"\xff", {(1, 2): Item(name="n")}]},
        {"a": [uuid.UUID(int=1), decimal.Decimal("1.10"), datetime.date(2030, 1, 2), collections.deque([1])]},
    ],
    ids=["removed", "nested", "collections", "classes"],
)
def test_a_change_is_made_again_with_its_types_and_can_be_undone(new):
    def old():
        return {"a": {"x": 1, "y": 2}, "home": Address("Rome")}

    found, root = list(changes.between(old(), new)), old()
    for change in found:
        changes.redo(root, json.loads(json.dumps(change.stored())))
    assert root == new
    for change in reversed(found):
        changes.undo(root, change)
    assert root == old()
