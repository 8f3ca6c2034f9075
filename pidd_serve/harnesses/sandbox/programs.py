"""What a program needs to read in order to run, where that lies outside the system's directories.

It names code alone: the `lib/` beside a `bin/`, and the modules beside a script. The directory that holds those is
often a project or a tool's own, with a `.env` or a login in it.
"""

from __future__ import annotations

import glob
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Final

from pidd_serve.harnesses.sandbox.paths import ancestry, entries, is_run, is_within_any

# The parts of an installation, beside its `bin/`.
_INSTALLED: Final = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
_INSTALLED_FOR_TLS: Final = ("ssl/cert.pem", "ssl/cacert.pem", "ssl/openssl.cnf", "conf/security")  # conda and Java
_INSTALLED_WITH_GO: Final = ("pkg", "src", "go.env", "VERSION")
_INTERPRETER: Final = re.compile(r"(python|pypy|node|nodejs|bun|deno|tsx|ruby|perl|php|lua|bash|dash|zsh|sh)[\d.]*")
# What may stand before a program's name: a wrapper or a keyword, its options and numbers, and assignments.
_BEFORE_PROGRAM: Final = re.compile(
    r"exec|env|nohup|nice|setsid|stdbuf|time|timeout|command|then|else|do|\{|-.*|[\d.]+[smhd]?|\w+=.*", re.DOTALL
)
_TAKES_A_VALUE: Final = re.compile(r"-[WXr]|-[a-z]*o|--(require|import|loader)")
_SHELL_COMMAND_OPTION: Final = re.compile(r"-[a-z]*c[a-z]*")
# How setuptools records where the packages of `pip install -e` are.
_EDITABLE_PATH: Final = re.compile(r"': '(/[^']+)'")
_PYTHON_CODE: Final = (".py", ".so", "__pycache__")
_JAVASCRIPT_CODE: Final = (".js", ".mjs", ".cjs", ".ts")
_JAVASCRIPT_DEPTH: Final = 4
# These hold hundreds of links, which all lead to other parts of the system.
_DISTRIBUTIONS_OWN: Final = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_FIRST_LINE_BYTES: Final = 256

# Variables that tell a program where its certificates, libraries or settings are.
_PATH_VARIABLES: Final = (
    "SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO",
    "LD_LIBRARY_PATH", "NODE_PATH", "OPENCODE_CONFIG",
)  # fmt: skip
VARIABLES: Final = ("PATH", "PYTHONPATH", *_PATH_VARIABLES)


class ProgramNeeds:
    """Collects real paths: `readable` ones, and `listable` directories, of which only the names may be seen."""

    def __init__(
        self, env: Mapping[str, str], cwd: str, home: str, system: Collection[str], resolve: Callable[[str], str | None]
    ) -> None:
        """`system` is readable anyway. `resolve` gives a real path, or None for one that must not decide anything."""
        self.readable: set[str] = set()
        self.listable: set[str] = set()
        self._search_path, self._cwd, self._home = env.get("PATH", os.defpath), cwd, home
        self._system, self._resolve = system, resolve
        self._seen: set[str] = set()
        for directory in _absolute(self._search_path):
            self._add_directory_of_programs(directory)
        for directory in _absolute(env.get("PYTHONPATH", "")):
            self._add_python_code_in(directory)
        for name in _PATH_VARIABLES:
            for path in _absolute(env.get(name, "")):
                self._add(path)

    def add_command(self, words: Sequence[str]) -> None:
        """A program, and the script or the shell commands that it is given. Other arguments are only data."""
        words = list(itertools.dropwhile(_BEFORE_PROGRAM.fullmatch, words))
        if not words:
            return
        program, *arguments = words
        if program == "cd" and arguments:
            self._cwd = os.path.join(self._cwd, arguments[-1])
            return
        self._add_program(program)
        if not _INTERPRETER.fullmatch(os.path.basename(program)):
            return
        options, operand = _first_operand(arguments)
        if operand is None:
            return
        if program.endswith("sh") and any(map(_SHELL_COMMAND_OPTION.fullmatch, options)):
            for command in _simple_commands(operand):
                self.add_command(command)
        elif "-m" in options:
            self._add_python_code_in(self._cwd)
        elif program.endswith("sh") or not {"-c", "-e"} & set(options):
            self._add_script(os.path.join(self._cwd, operand), program)

    def _add(self, path: str) -> str | None:
        if (real := self._resolve(path)) and not self._is_covered(real):
            self.readable.add(real)
        return real

    def _is_covered(self, real: str) -> bool:
        return is_within_any(real, self._system) or is_within_any(real, self.readable)

    def _is_new(self, key: str) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def _add_directory_of_programs(self, directory: str) -> None:
        if not (real := self._resolve(directory)) or real in _DISTRIBUTIONS_OWN:
            return
        if os.path.basename(real) == "shims" and os.path.dirname(real) != self._home:
            self._add(os.path.dirname(real))  # A version manager, such as pyenv, with the versions that it keeps.
        self._add_installation(real)
        covered = self._is_covered(real)
        for entry in entries(real):
            # A link may lead into another installation, as those of pipx and Homebrew do.
            if entry.is_symlink() or (not covered and os.access(entry.path, os.X_OK)):
                self._add_executable(entry.path)

    def _add_program(self, name: str) -> None:
        found = os.path.join(self._cwd, name) if "/" in name else shutil.which(name, path=self._search_path)
        if found and os.path.isabs(found) and self._is_new(f"program {found}"):
            # A virtual environment's Python is a link, and needs the installations at both of its ends.
            self._add_installation(os.path.dirname(found))
            if (real := self._add_executable(found)) and (interpreter := _interpreter_of(real)):
                self._add_script(real, interpreter[0])
                self.add_command(interpreter)

    def _add_executable(self, path: str) -> str | None:
        if not os.path.isfile(path) or not (real := self._add(path)):
            return None
        self._add_installation(os.path.dirname(real))
        self._add_node_modules(real)
        return real

    def _add_script(self, path: str, interpreter: str) -> None:
        if not os.path.isfile(path) or not (real := self._add(path)):
            return
        self._add_node_modules(real)
        directory, language = os.path.dirname(real), os.path.basename(interpreter)
        if language.startswith(("python", "pypy")):
            self._add_python_code_in(directory)
        elif language.startswith(("node", "bun", "deno", "tsx")):
            self._add_javascript_around(directory)

    def _add_javascript_around(self, directory: str) -> None:
        """Node looks for packages in each directory above a script. In a package, its code may be in subdirectories."""
        above = list(itertools.takewhile(lambda each: each != self._home, ancestry(directory)))
        for each in above:
            self._add(f"{each}/node_modules")
            self._add(f"{each}/package.json")
        in_package = any(os.path.exists(f"{each}/package.json") for each in above)
        self._add_javascript_in(directory, _JAVASCRIPT_DEPTH if in_package else 0)

    def _add_javascript_in(self, directory: str, depth: int) -> None:
        if self._resolve(directory) in (None, self._home) or self._is_covered(directory) or is_run(directory):
            return
        for entry in entries(directory):
            if entry.name.endswith(_JAVASCRIPT_CODE) and entry.is_file():
                self._add(entry.path)
            elif depth and entry.is_dir(follow_symlinks=False) and not entry.name.startswith("."):
                self._add_javascript_in(entry.path, depth - 1)

    def _add_node_modules(self, script: str) -> None:
        project, found, _ = script.partition("/node_modules/")
        if found:
            self._add(f"{project}/node_modules")

    def _add_installation(self, directory: str) -> None:
        if os.path.basename(directory) not in ("bin", "sbin") or not self._is_new(f"bin {directory}"):
            return
        if not (real := self._add(directory)) or is_within_any(real, self._system):
            return
        if (prefix := os.path.dirname(real)) == self._home:
            return
        parts = [*_INSTALLED, *_INSTALLED_FOR_TLS, *(_INSTALLED_WITH_GO if os.path.exists(f"{prefix}/go.env") else ())]
        if prefix == f"{self._home}/.local":
            parts.remove("share")  # That one holds the user's data, keyrings and logins included.
        elif not os.path.isdir(f"{prefix}/lib"):
            return  # A project's scripts, or a tool that is one file.
        for part in parts:
            self._add(f"{prefix}/{part}")
        for line in _lines(f"{prefix}/pyvenv.cfg"):
            name, _, value = line.partition("=")
            if name.strip() == "home":
                self._add_installation(value.strip())
        # Packages that were installed with `pip install -e`.
        packages = f"{glob.escape(prefix)}/lib/python*/site-packages"
        for listing in glob.glob(f"{packages}/*.pth"):
            for line in filter(os.path.isabs, _lines(listing)):
                self._add_python_code_in(line)
        for finder in glob.glob(f"{packages}/__editable__*_finder.py"):
            for path in _EDITABLE_PATH.findall("".join(line for line in _lines(finder) if line.startswith("MAPPING"))):
                self._add(path if os.path.isdir(path) else f"{path}.py")

    def _add_python_code_in(self, directory: str) -> None:
        real = self._resolve(directory)
        if not real or real == self._home or self._is_covered(real) or not self._is_new(f"code {real}"):
            return
        self.listable.add(real)  # Python finds a module by listing its directory.
        for entry in entries(real):
            if entry.name.endswith(_PYTHON_CODE) or os.path.exists(f"{entry.path}/__init__.py"):
                self._add(entry.path)


def _absolute(search_path: str) -> list[str]:
    return [each for each in search_path.split(os.pathsep) if os.path.isabs(each)]


def _first_operand(arguments: Sequence[str]) -> tuple[list[str], str | None]:
    """An interpreter's options, and the word after them: its script, its module or its code."""
    options, ahead = [], iter(arguments)
    for word in ahead:
        if _TAKES_A_VALUE.fullmatch(word):
            next(ahead, None)
        elif word.startswith("-") or word == "run":
            options.append(word)
        else:
            return options, word
    return options, None


def _lines(path: str) -> list[str]:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read().splitlines()
    except OSError:
        return []


def _interpreter_of(path: str) -> list[str]:
    """The words of a script's `#!` line."""
    try:
        with open(path, "rb") as file:
            line = file.readline(_FIRST_LINE_BYTES)
    except OSError:
        return []
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") else []
    return words[1:] if words and os.path.basename(words[0]) == "env" else words


def _simple_commands(script: str) -> Iterator[list[str]]:
    """The words of each command in a line of shell. Nothing is expanded."""
    lexer = shlex.shlex(script.replace("\n", ";"), posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    words: list[str] = []
    try:
        for word in lexer:
            if word.strip(";&|()"):
                words.append(word)
            else:
                yield words
                words = []
    except ValueError:  # Quoting that only a real shell can follow.
        pass
    yield words
