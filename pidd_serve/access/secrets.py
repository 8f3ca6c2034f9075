"""What children are told of our environment, and what is hidden in what they say."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable
from typing import Any, Final
from urllib.parse import unquote, urlsplit

from pidd_serve.util import system

MASK: Final = "[masked]"
# A value this long is found in no text by chance. A shorter one is masked only if it stands out from ordinary text.
LONG_SECRET_CHARS: Final = 16
_MIN_SECRET_CHARS: Final = 6
# Many a word ends in a secret's first letter or two. Those are shown after a pause, or "yes" would stay "ye".
_WORD_ENDING_CHARS: Final = 2
PAUSE_S: Final = 0.5

# These read a variable's name, in capitals. A secret's word may be followed by others, as in OPENAI_API_KEY_2.
_SECRET_WORD: Final = re.compile(r"((^|_|API)KEY|TOKEN|SECRET|PASSWORD|PASSWD)(_|$)")
_SURELY_SECRET: Final = re.compile(
    r"(KEY|TOKEN)(_\d+)?$|SECRET|PASSWORD|PASSWD"
    r"|(API|ACCESS|AUTH|BEARER|PRIVATE|SIGNING|ENCRYPTION|MASTER|ADMIN|LICENSE|SESSION|REFRESH)_?(KEY|TOKEN)"
)
_NO_SECRET: Final = re.compile(
    # It says something about a secret, such as where it is kept.
    r"_(FILE|PATH|DIR|URL|URI|ENDPOINT|NAME|NAMESPACE|REGION|ARN|ALIAS|PREFIX|SUFFIX|PATTERN|FORMAT|TEMPLATE|TYPE"
    r"|ALGORITHM|ISSUER|AUDIENCE|SCOPES?|POLICY|FIELD|COLUMN)$"
    # It is another kind of key.
    r"|(^|_)(CACHE|SORT|PARTITION|SHARD|FOREIGN|IDEMPOTENCY|OBJECT|PUBLIC|PUBLISHABLE)_KEY$"
)
# Such as myapp-production or eu-west-1. No generated key looks like that.
_PLAIN_WORDS: Final = re.compile(r"([A-Z]?[a-z]{1,15}\d{0,2}|\d{1,4})([-_.:/ ]([A-Z]?[a-z]{1,15}\d{0,2}|\d{1,4}))+")
# Such as unused, EMPTY, lm-studio or 4096. Masking those would garble ordinary text, and so tell what they are.
_WORDS_OR_NUMBER: Final = re.compile(r"([-.:/ <>|]|\b([A-Z]?[a-z]{1,11}|[A-Z]{1,11})\b)*|[\d.]{1,11}")
_ENDS_IN_SECRET_WORD: Final = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|PASSWD)(_\d+)?$")
_MIXED: Final = re.compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)")
_URL_WITH_PASSWORD: Final = re.compile(r"[\w+.-]+://[^\s/:@\[\]]*:[^\s/@\[\]]+@")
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


def url_passwords(url: str) -> list[str]:
    """A URL's password as it was written, as it is meant, and as it is sent."""
    parts = urlsplit(url)
    if not parts.password:
        return []
    sent = base64.b64encode(unquote(f"{parts.username}:{parts.password}").encode()).decode()
    return [parts.password, unquote(parts.password), sent]


class Secrets:
    """What must not be shown: the door's tokens, the values of variables named like keys, and any others given."""

    def __init__(self, *others: str, tokens: Iterable[str] = ()) -> None:
        self._others, self._tokens = others, tuple(tokens)
        keys = [key for name, value in os.environ.items() for key in _keys_in(name, value)]
        values = {value.strip() for value in (*keys, *self._tokens, *others)}
        # The longest first, since one secret may begin with another.
        self._values = sorted(filter(_stands_out, values), key=len, reverse=True)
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
        system.blank_in_proc(
            lambda name, value: (
                _named_like_a_secret(name, value) or bool(_keys_in(name, value)) or self._holds_token(value)
            )
        )

    def _without_tokens(self, names: Iterable[str]) -> dict[str, str]:
        return {name: os.environ[name] for name in names if not self._holds_token(os.environ[name])}

    def _holds_token(self, value: str) -> bool:
        return any(token in value if _stands_out(token) else token == value for token in self._tokens)

    def mask(self, value: Any) -> Any:
        """A whole text, or a JSON value, with every secret replaced."""
        if isinstance(value, str):
            return self._pattern.sub(MASK, value) if self._values else value
        if isinstance(value, dict):
            return {self.mask(key): self.mask(each) for key, each in value.items()}
        return [self.mask(each) for each in value] if isinstance(value, list | tuple) else value

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Where the secrets are that `mask` would replace."""
        return [found.span() for found in self._pattern.finditer(text)]

    def behind_masks(self, text: str) -> list[str]:
        """What each mask in `mask(text)` stands for: a secret, or itself if the text already held it."""
        return re.findall(f"{self._pattern.pattern}|{re.escape(MASK)}", text)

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

    def begins_a_short_one(self, text: str) -> bool:
        return any(len(value) < LONG_SECRET_CHARS and value.startswith(text) for value in self._values)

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
        self._before = ""  # The character in front of what is held.

    @property
    def awaits_pause(self) -> bool:
        """Whether what is held ends a word. What starts one may be a key's beginning, however long the pause."""
        return (
            len(self._shown) < len(self._held) <= _WORD_ENDING_CHARS
            and self._before.isalnum()
            and not self._secrets.begins_a_short_one(self._held)
        )

    def feed(self, text: str) -> str:
        text = self._held + text
        ready, self._held = self._secrets.split(text)
        if settled := len(text) - len(self._held):
            self._before = text[settled - 1]
        return self._unshown(ready, settled)

    def pause(self) -> str:
        """What may be shown now that the text has paused. If a secret follows after all, its rest is masked."""
        if not self.awaits_pause:
            return ""
        fresh, self._shown = self._held[len(self._shown) :], self._held
        return fresh

    def end(self) -> str:
        held, self._held, self._before = self._held, "", ""
        return self._unshown(self._secrets.mask(held), len(held))

    def _unshown(self, masked: str, chars: int) -> str:
        """`masked` stands for the next `chars` of the text."""
        shown, self._shown = self._shown[:chars], self._shown[chars:]
        for char in shown:  # One by one, since a mask may have taken the place of some.
            masked = masked.removeprefix(char)
        return masked


def is_secret(name: str, value: str) -> bool:
    """Whether a variable holds a secret. Where its name leaves a doubt, as TOKEN_STORE does, its value decides."""
    if not _named_like_a_secret(name, value):
        return False
    # PASSWORD_HASH=argon2 and ACCESS_TOKEN_TTL=3600s are settings.
    return len(value.strip()) >= LONG_SECRET_CHARS or bool(
        _ENDS_IN_SECRET_WORD.search(name.upper()) or _MIXED.match(value)
    )


def _keys_in(name: str, value: str) -> list[str]:
    """The secrets in a variable: all of it, or the password of a URL such as DATABASE_URL."""
    if is_secret(name, value):
        return [value]
    url = _URL_WITH_PASSWORD.match(value)
    return url_passwords(url[0]) if url and url[0].isascii() else []


def _stands_out(value: str) -> bool:
    if len(value) >= LONG_SECRET_CHARS:
        return True
    return len(value) >= _MIN_SECRET_CHARS and not _WORDS_OR_NUMBER.fullmatch(value.replace("_", "-"))


def _named_like_a_secret(name: str, value: str) -> bool:
    name = name.upper()
    if not _SECRET_WORD.search(name) or _NO_SECRET.search(name) or _is_path(value):
        return False
    return bool(_SURELY_SECRET.search(name)) or not _PLAIN_WORDS.fullmatch(value.strip())


def _is_path(value: str) -> bool:
    return value.startswith("/") and os.path.exists(value)
