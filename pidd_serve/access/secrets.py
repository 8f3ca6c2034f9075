"""What children are told of our environment, and what is hidden in what they say."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any, Final

from pidd_serve.util import system

MASK: Final = "[masked]"
# A shorter value, such as the key "unused", would be found in ordinary text.
MIN_SECRET_CHARS: Final = 16
# Ordinary text often ends in a secret's first letter or two. So few give nothing away, and are shown after a pause.
_HARMLESS_CHARS: Final = 2
PAUSE_S: Final = 0.5

_SECRET_NAME: Final = re.compile(r"((^|_|API)KEY|TOKEN|SECRET|PASSWORD|PASSWD)(_|$)", re.IGNORECASE)
_NAMES_A_PLACE: Final = re.compile(r"_(FILE|PATH|DIR|URL|URI|ENDPOINT|NAME)$", re.IGNORECASE)
# Ours, and those that systemd.exec(5) says are set for a service to learn of its manager.
_OUR_VARIABLE: Final = re.compile(
    r"(PIDD|SYSTEMD|MEMORY_PRESSURE)_.*|LISTEN_(PID|PIDFDID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)|(MAIN|MANAGER)PID(FDID)?"
    r"|(RUNTIME|STATE|CACHE|LOGS|CONFIGURATION|CREDENTIALS)_DIRECTORY|TRIGGER_(UNIT|PATH|TIMER_.*)"
    r"|NOTIFY_SOCKET|INVOCATION_ID|JOURNAL_STREAM|FDSTORE|LOG_NAMESPACE"
)
_TOOL_VARIABLES: Final = ("PATH", "HOME", "LANG", "TMPDIR")


def new_secret() -> str:
    """Streamed text that ends in a secret's first character is held back, so ours start with a rare one."""
    return "Z" + os.urandom(32).hex()


class Secrets:
    """What must not be shown: the door's tokens, the values of variables named like keys, and any others given."""

    def __init__(self, *others: str, tokens: Iterable[str] = ()) -> None:
        self._others, self._tokens = others, tuple(tokens)
        keys = [value for name, value in os.environ.items() if _is_key(name, value)]
        values = {value.strip() for value in (*keys, *self._tokens, *others)}
        # The longest first, since one secret may begin with another.
        self._values = sorted((value for value in values if len(value) >= MIN_SECRET_CHARS), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, self._values)) or "(?!)")

    def including(self, *others: str) -> Secrets:
        return Secrets(*self._others, *others, tokens=self._tokens)

    def program_environment(self) -> dict[str, str]:
        """For the user's own programs: all of our environment, keys included, less our own and systemd's variables."""
        return self._without_tokens(name for name in os.environ if not _OUR_VARIABLE.fullmatch(name))

    def tool_environment(self, also: Iterable[str] = ()) -> dict[str, str]:
        """For what a model runs: a few basic variables, and those that the user has named."""
        return self._without_tokens(name for name in (*_TOOL_VARIABLES, *also) if name in os.environ)

    def hide_from_children(self) -> None:
        """Close our /proc entry to children. Root's can still open it, so keys and tokens are blanked there too."""
        system.hide_from_children()
        system.blank_in_proc(lambda name, value: _is_key(name, value) or self._holds_token(value))

    def _without_tokens(self, names: Iterable[str]) -> dict[str, str]:
        return {name: os.environ[name] for name in names if not self._holds_token(os.environ[name])}

    def _holds_token(self, value: str) -> bool:
        return any(token in value if len(token) >= MIN_SECRET_CHARS else token == value for token in self._tokens)

    def mask(self, value: Any) -> Any:
        """A whole text, or a JSON value, with every secret replaced."""
        if isinstance(value, str):
            return self._pattern.sub(MASK, value) if self._values else value
        if isinstance(value, dict):
            return {self.mask(key): self.mask(each) for key, each in value.items()}
        return [self.mask(each) for each in value] if isinstance(value, list | tuple) else value

    def stream(self) -> MaskedStream:
        return MaskedStream(self)

    def split(self, text: str) -> tuple[str, str]:
        """The masked part of a text that nothing to come can change, and the rest, which may begin a secret."""
        if not self._values:
            return text, ""
        settled = self._open_from(text, 0)
        for found in self._pattern.finditer(text):
            if found.start() >= settled:
                break
            if found.end() > settled:
                settled = self._open_from(text, found.end())
        return self.mask(text[:settled]), text[settled:]

    def _open_from(self, text: str, start: int) -> int:
        """Where the longest ending of `text[start:]` starts that is a secret's beginning, but not all of it."""
        earliest = len(text)
        for value in self._values:
            at = text.find(value[0], max(start, len(text) - len(value) + 1), earliest)
            while at >= 0 and not value.startswith(text[at:]):
                at = text.find(value[0], at + 1, earliest)
            if at >= 0:
                earliest = at
        return earliest


class MaskedStream:
    """Masks a text that comes in pieces. It holds back only an ending that could still become a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._held = secrets, ""
        self._shown = ""  # The start of what is held, if a pause has let it out.

    @property
    def awaits_pause(self) -> bool:
        return len(self._shown) < len(self._held) <= _HARMLESS_CHARS

    def feed(self, text: str) -> str:
        text = self._held + text
        ready, self._held = self._secrets.split(text)
        return self._unshown(ready, len(text) - len(self._held))

    def pause(self) -> str:
        """What may be shown now that the text has paused. If a secret follows after all, its rest is masked."""
        if not self.awaits_pause:
            return ""
        fresh, self._shown = self._held[len(self._shown) :], self._held
        return fresh

    def end(self) -> str:
        held, self._held = self._held, ""
        return self._unshown(self._secrets.mask(held), len(held))

    def _unshown(self, masked: str, chars: int) -> str:
        """`masked` stands for the next `chars` of the text."""
        shown, self._shown = self._shown[:chars], self._shown[chars:]
        for char in shown:  # One by one, since a mask may have taken the place of some.
            masked = masked.removeprefix(char)
        return masked


def _is_key(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and not _NAMES_A_PLACE.search(name) and not _is_path(value)


def _is_path(value: str) -> bool:
    return value.startswith("/") and os.path.exists(value)
