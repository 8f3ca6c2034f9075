"""Pins the app's Python source, so that every import until the next deploy gets what was deployed.

The first import of a version reads the disk, and collects the text. The front keeps that, and gives it to each process
that has to import the app again. Libraries, and files that are not Python, always come from the disk.
"""

from __future__ import annotations

import contextlib
import marshal
import os
import re
import site
import sys
import sysconfig
import zlib
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any, Final

_WORD: Final = re.compile(rb"[\w\x80-\xff]+")
_DOTTED: Final = re.compile(rb"(?<![\w\x80-\xff])([\w\x80-\xff]++)\.(?=([\w\x80-\xff]++))")
_COMMENT_OR_CONTINUATION: Final = re.compile(rb"#.*|\\\r?\n")
_FROM_IMPORT: Final = re.compile(rb"\bfrom[ \t]++([\w\x80-\xff.]++)[ \t]++import\b[ \t]*+(\([^()]*+|[^;\n]*+)")
_INIT: Final = "__init__.py"


class Sources:
    def __init__(self, package: str) -> None:
        """`package` is the app's top-level module. It counts as the app's own even if it is installed."""
        sites = [*map(sysconfig.get_path, ("purelib", "platlib")), *site.getsitepackages(), site.getusersitepackages()]
        # `uv run --with` adds those of other environments, and Homebrew's `sysconfig` names a link to the stdlib.
        sites += [os.path.abspath(each) for each in sys.path if Path(each).name in ("site-packages", "dist-packages")]
        stdlib, ours = os.path.dirname(os.__file__), str(Path(__file__).parents[2])
        self._libraries = tuple(os.path.join(each, "") for each in (*sites, stdlib, ours))
        names = (f"{package}.py", f"{package}/") if package and package != __name__.partition(".")[0] else ()
        self._installed = tuple(os.path.join(each, name) for each in sites for name in names)
        self._texts: dict[str, bytes] = {}
        self._directories: set[str] = set()  # All that have a pinned file somewhere below them.
        self._collecting = False

    def is_own(self, path: str) -> bool:
        return path.startswith(self._installed) or not path.startswith(self._libraries)

    def files(self) -> list[str]:
        return list(self._texts)

    def pack(self) -> bytes:
        return marshal.dumps(self._texts)

    @contextlib.contextmanager
    def pinned(self, packed: bytes | None) -> Iterator[None]:
        """The block imports the app. With no text `packed`, what it reads is pinned, and what it could import later."""
        self._collecting = packed is None
        for path, text in marshal.loads(packed).items() if packed else ():
            self._pin(path, text)
        self._install()
        yield
        if self._collecting:
            self._collect_the_rest()
            self._collecting = False

    # Importing

    def _install(self) -> None:
        """The loader's class is changed, since an app may make a loader of its own for a file that it names."""
        get_data, path_stats = SourceFileLoader.get_data, SourceFileLoader.path_stats

        def pinned_data(loader: SourceFileLoader, path: str) -> bytes:
            text = self._text_of(path)
            return get_data(loader, path) if text is None else text

        def pinned_stats(loader: SourceFileLoader, path: str) -> Any:
            # Cached bytecode is trusted if these match. A file's time would not tell two saves of one second apart.
            text = self._text_of(path)
            return path_stats(loader, path) if text is None else {"mtime": zlib.crc32(text), "size": len(text)}

        SourceFileLoader.get_data = pinned_data  # type: ignore[assignment, method-assign]
        SourceFileLoader.path_stats = pinned_stats  # type: ignore[assignment, method-assign]
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Finds a pinned module whose file has since been deleted, renamed, or hidden by a new one."""
        places = [os.path.abspath(each) for each in (sys.path if path is None else path) if isinstance(each, str)]
        stems = [os.path.join(place, name.rpartition(".")[2]) for place in places]
        for number, stem in enumerate(stems):
            if file := next((file for file in (f"{stem}/{_INIT}", f"{stem}.py") if file in self._texts), None):
                on_disk = PathFinder.find_spec(name, places[: number + 1])
                origin = on_disk and on_disk.origin
                if origin == file:  # It may come with another import hook's loader.
                    return on_disk
                # A library earlier on the path, or a compiled module, came first at the deploy too.
                if on_disk and origin and (not self.is_own(origin) or isinstance(on_disk.loader, ExtensionFileLoader)):
                    return on_disk
                return spec_from_file_location(name, file)
        if (portions := [stem for stem in stems if stem in self._directories]) and not PathFinder.find_spec(name, path):
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = portions
            return spec
        return None

    def _text_of(self, path: str) -> bytes | None:
        path = os.path.abspath(path)
        if self._collecting and path.endswith(".py") and path not in self._texts and self.is_own(path):
            with contextlib.suppress(OSError):
                self._pin(path, Path(path).read_bytes())
        return self._texts.get(path)

    def _pin(self, path: str, text: bytes) -> None:
        self._texts[path] = text
        while (path := os.path.dirname(path)) not in self._directories:
            self._directories.add(path)

    # What a turn may import later

    def _collect_the_rest(self) -> None:
        """Any module or package whose name is in the pinned text. That finds `import_module("name")` too."""
        named: dict[bytes, list[str]] = {}  # What is pinned once the text has its name.
        for entry in _entries(os.path.abspath(each) for each in sys.path if isinstance(each, str)):
            if self.is_own(entry.path) or self.is_own(f"{entry.path}/"):
                named.setdefault(os.fsencode(entry.name.removesuffix(".py")), []).append(entry.path)
        wanted = [os.path.dirname(path) for path in self._texts if os.path.basename(path) == _INIT]
        walked: set[str] = set()
        scanned: set[str] = set()
        names: set[bytes] = set()
        while wanted or self._texts.keys() - scanned:
            for path in wanted:
                self._text_of(path) if path.endswith(".py") else self._collect_tree(path, walked, named)
            names.update(*(_names_in(self._texts[path]) for path in self._texts.keys() - scanned))
            scanned.update(self._texts)
            wanted = [path for name in named.keys() & names for path in named.pop(name)]

    def _collect_tree(self, dir: str, walked: set[str], named: dict[bytes, list[str]]) -> None:
        """A directory that holds no Python may be the host's own, so what is below it must be named as `dir.below`."""
        if (real := os.path.realpath(dir)) in walked:
            return
        walked.add(real)
        entries = list(_entries([dir]))
        for entry in entries:
            self._text_of(entry.path)
        has_python = dir in self._directories
        for entry in (each for each in entries if not each.name.endswith(".py")):
            if has_python:
                self._collect_tree(entry.path, walked, named)
            else:
                named.setdefault(os.fsencode(f"{os.path.basename(dir)}.{entry.name}"), []).append(entry.path)


def _names_in(text: bytes) -> set[bytes]:
    """Its words, and `a.b` for each `a.b` or `from a import b`."""
    pairs = _DOTTED.findall(text)
    for package, listed in _FROM_IMPORT.findall(_COMMENT_OR_CONTINUATION.sub(b" ", text)):
        pairs += [(package.rpartition(b".")[2], name) for name in _WORD.findall(listed)]
    return {*_WORD.findall(text), *map(b".".join, pairs)}


def _entries(dirs: Iterable[str]) -> Iterator[os.DirEntry[str]]:
    """Those that `import` could name."""
    for dir in dirs:
        with contextlib.suppress(OSError), os.scandir(dir) as entries:
            for entry in entries:
                stem = entry.name.removesuffix(".py")
                if stem.isidentifier() and (entry.is_dir() if stem == entry.name else entry.is_file()):
                    yield entry
