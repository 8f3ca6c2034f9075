"""What a suspended coroutine's code has yet to do, by its bytecode."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Final

_NEVER_GO_ON: Final = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD")
_END_AN_AWAIT: Final = ("YIELD_VALUE", "RESUME", "JUMP_BACKWARD_NO_INTERRUPT", "END_SEND", "EXTENDED_ARG")


@functools.lru_cache(maxsize=256)
def used_after(code: CodeType, offset: int) -> frozenset[str]:
    """The variables that it may read, or hand to a local function, before it assigns them."""
    bytecode = dis.Bytecode(code)
    at = {each.offset: each for each in bytecode}
    following = _following(code)
    handlers = bytecode.exception_entries  # type: ignore[attr-defined]
    variables = frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars))
    used: set[str] = set()
    arrived: dict[int, frozenset[str]] = {}  # The variables that can still be as they were at each instruction.
    queue = [(max((each for each in at if each <= offset), default=0), variables)]
    while queue:
        offset, intact = queue.pop()
        if not (intact := intact - arrived.get(offset, frozenset())):
            continue
        arrived[offset] = intact.union(arrived.get(offset, ()))
        queue += ((each.target, intact) for each in handlers if each.start <= offset < each.end)
        for name, assigns in _accesses(at[offset]):
            if assigns:
                intact -= {name}
            elif name in intact:
                used.add(name)
        queue += ((each, intact) for each in following[offset])
    return frozenset(used)


@functools.lru_cache(maxsize=256)
def assigned_at(code: CodeType, offset: int) -> frozenset[str]:
    """The variables that get the result of the `await` there."""
    rest = (each for each in dis.get_instructions(code) if each.offset > offset and each.opname not in _END_AN_AWAIT)
    stores = itertools.takewhile(lambda each: each.opname.startswith(("STORE_", "UNPACK_")), rest)
    return frozenset(name for each in stores for name, assigns in _accesses(each) if assigns)


def reached_after(code: CodeType, offset: int) -> set[int]:
    """The offsets of the instructions that it can come to if nothing raises."""
    following, reached = _following(code), set[int]()
    queue = [max(each for each in following if each <= offset)]
    while queue:
        if (offset := queue.pop()) not in reached:
            reached.add(offset)
            queue += following[offset]
    return reached


def _following(code: CodeType) -> dict[int, list[int]]:
    """For the offset of each instruction, those that can come next if it raises nothing."""
    instructions = [*dis.get_instructions(code)]
    following = {each.offset: [each.argval] if each.opcode in dis.hasjrel else [] for each in instructions}
    for one, other in itertools.pairwise(instructions):
        if not one.opname.startswith(_NEVER_GO_ON):
            following[one.offset].append(other.offset)
    return following


def _accesses(instruction: dis.Instruction) -> Iterator[tuple[str, bool]]:
    """Each variable that it names, and whether it assigns it. One such as STORE_FAST_LOAD_FAST names two."""
    if instruction.opcode in dis.haslocal or instruction.opcode in dis.hasfree:
        names = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        yield names[0], instruction.opname.startswith("STORE_")
        yield from ((name, instruction.opname.endswith("STORE_FAST")) for name in names[1:])
