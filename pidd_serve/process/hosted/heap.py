"""Prepares a template's memory for its forks, which copy each page that they write to."""

from __future__ import annotations

import ctypes
import gc
from typing import Any, Final

from pidd_serve.limits import KIB, MIB

# CPython's allocator keeps each size of small object in pools of its own. Larger objects come from malloc.
_OBJECT_SIZES: Final = range(512, 0, -16)
_POOL_BYTES: Final = 16 * KIB
_LEAST_MALLOC_BYTES: Final = 24
_MOST_FILLED_BYTES: Final = 2 * MIB  # For each size. Another allocator may never show that its holes are gone.


def settle() -> None:
    """Call it last before forking."""
    gc.collect()
    c = ctypes.PyDLL(None)
    _fill_holes(c.malloc, _LEAST_MALLOC_BYTES)
    for size in _OBJECT_SIZES:
        _fill_holes(ctypes.pythonapi["PyObject_Malloc"], size)
    gc.freeze()  # Or a fork's collections would write to every page that it shares with us.


def _fill_holes(allocate: Any, size: int) -> None:
    """A fork's new objects would be strewn over the gaps that the import has left, at the cost of a page for each.

    The gaps are taken for good, until blocks come in long runs, as they do from fresh memory.
    """
    allocate.restype, allocate.argtypes = ctypes.c_size_t, [ctypes.c_size_t]
    pool = in_a_row = long_runs = 0
    for _ in range(_MOST_FILLED_BYTES // size):
        last, pool = pool, allocate(size) // _POOL_BYTES
        in_a_row = in_a_row + 1 if pool == last else 1
        long_runs += in_a_row == _POOL_BYTES * 2 // 3 // size
        if long_runs == 3:
            return
