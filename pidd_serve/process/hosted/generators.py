"""Keeps the forks of a template from all drawing the same random numbers."""

from __future__ import annotations

import contextlib
import gc
import os
import random
import sys
import time
from collections.abc import Iterator
from typing import Any, Final
from unittest import mock

# Fewer random bytes could equal a seed that a person has typed.
_LEAST_SEED_BYTES: Final = 4
_TICKS_PER_S: Final = (1, 10**3, 10**6, 10**9)


class Generators:
    """Those that the import has seeded by chance: from the system or the clock. A fixed seed is left as it is."""

    def __init__(self) -> None:
        self._python: dict[int, random.Random] = {}
        self._sequences: list[Any] = []  # NumPy's `SeedSequence`s.
        self._bits: list[Any] = []  # And its `BitGenerator`s.
        self._drawn: set[object] = set()  # What the system has given, in each form that a seed takes.
        self._began = 0.0
        self._watching = False

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        """A seed does not show where it came from, so only watching tells `Random()` from `Random(42)`."""
        seed, urandom = random.Random.seed, os.urandom

        def watched_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if self._watching:
                self._python.pop(id(generator), None)
                if a is None or self._is_by_chance(a):
                    self._python[id(generator)] = generator
            seed(generator, a, version)

        @staticmethod  # type: ignore[misc]  # Like the built-in, it must not become a method if a class keeps it.
        def watched_urandom(size: int) -> bytes:
            data = urandom(size)
            if self._watching and size >= _LEAST_SEED_BYTES:
                self._drawn |= {data, data.hex(), int.from_bytes(data, "big"), int.from_bytes(data, "little")}
            return data

        self._began, self._watching = time.time(), True
        with (
            mock.patch.object(random.Random, "seed", watched_seed),
            mock.patch.object(random, "_urandom", watched_urandom),  # Behind `secrets`, and so behind NumPy.
            mock.patch.object(os, "urandom", watched_urandom),
        ):
            yield
        self._find_numpys()
        self._drawn, self._watching = set(), False  # The app may have kept a reference to a watcher.

    def reseed(self) -> None:
        """The functions of `random` need nothing, since Python seeds them anew in every fork."""
        for generator in self._python.values():
            generator.seed()
        for sequence in self._sequences:  # In place, so that what is spawned from them differs too.
            sequence.__init__(pool_size=sequence.pool_size)
        for bits in self._bits:
            bits.state = type(bits)().state

    def _find_numpys(self) -> None:
        if numpy := sys.modules.get("numpy.random"):
            objects = gc.get_objects()
            sequences = (each for each in objects if issubclass(type(each), numpy.SeedSequence))
            self._sequences = [each for each in sequences if self._is_by_chance(each.entropy)]
            bits = (each for each in objects if issubclass(type(each), numpy.BitGenerator))
            self._bits = [each for each in bits if getattr(each, "seed_seq", None) in self._sequences]

    def _is_by_chance(self, seed: object) -> bool:
        if isinstance(seed, int | float) and any(
            int(self._began) * ticks <= seed <= time.time() * ticks for ticks in _TICKS_PER_S
        ):
            return True
        return isinstance(seed, int | str | bytes) and seed in self._drawn
