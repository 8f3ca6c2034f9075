"""What each provider needs. With this table a start-up can name a missing key without importing an SDK."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from typing import Final, NamedTuple
from urllib.parse import urlsplit

from pidd_serve.errors import UsageError


class Needs(NamedTuple):
    keys: tuple[str, ...]
    url: str | None = None  # The variable that names a server of the user's own, where the provider has one.
    module: str = "openai"
    extra: str = "openai"  # Of pydantic-ai-slim.


_OPENAI: Final = Needs(("OPENAI_API_KEY",), "OPENAI_BASE_URL")
PROVIDERS: Final = {
    "openai": _OPENAI,
    "openai-chat": _OPENAI,
    "openai-responses": _OPENAI,
    "anthropic": Needs(("ANTHROPIC_API_KEY",), "ANTHROPIC_BASE_URL", "anthropic", "anthropic"),
    "ollama": Needs(("OLLAMA_API_KEY",), "OLLAMA_BASE_URL"),
    "vllm": Needs(("VLLM_API_KEY",), "VLLM_BASE_URL"),
    "alibaba": Needs(("ALIBABA_API_KEY", "DASHSCOPE_API_KEY")),
    "cerebras": Needs(("CEREBRAS_API_KEY",)),
    "deepseek": Needs(("DEEPSEEK_API_KEY",)),
    "fireworks": Needs(("FIREWORKS_API_KEY",)),
    "moonshotai": Needs(("MOONSHOTAI_API_KEY",)),
    "nebius": Needs(("NEBIUS_API_KEY",)),
    "openrouter": Needs(("OPENROUTER_API_KEY",)),
    "together": Needs(("TOGETHER_API_KEY",)),
    "zai": Needs(("ZAI_API_KEY",)),
    "google": Needs(("GOOGLE_API_KEY", "GEMINI_API_KEY"), None, "google.genai", "google"),
    "groq": Needs(("GROQ_API_KEY",), None, "groq", "groq"),
    "mistral": Needs(("MISTRAL_API_KEY",), None, "mistralai", "mistral"),
    "xai": Needs(("XAI_API_KEY",), None, "xai_sdk", "xai"),
}
_SELF_HOSTED: Final = ("ollama", "vllm")


class Choice(NamedTuple):
    """One model, and the server that was named for it."""

    provider: str
    model: str
    base_url: str | None = None

    @property
    def name(self) -> str:
        return f"{self.provider}:{self.model}"

    @property
    def needs(self) -> Needs | None:
        return PROVIDERS.get(self.provider)

    @property
    def takes_our_client(self) -> bool:
        return self.needs is not None and self.needs.module in ("openai", "anthropic")

    def key(self) -> str | None:
        return _first_set(self.needs.keys if self.needs else ())

    def url(self) -> str | None:
        variable = self.needs and self.needs.url
        if self.base_url or not variable or not (text := _first_set([variable])):
            return self.base_url
        return _checked_url(variable, text)

    def check(self) -> None:
        """For a provider in the table: raise `UsageError` if something must first be installed or set."""
        needs = self.needs
        assert needs, "others are checked by loading them"
        if not _is_installed(needs.module):
            raise UsageError(
                f"{self.name} needs its provider's SDK. Run: pip install 'pydantic-ai-slim[{needs.extra}]'"
            )
        if (key := self.key()) and not (key.isascii() and key.isprintable()):
            raise UsageError(
                f"The key in {' or '.join(needs.keys)} has a line break or a character that is not ASCII. "
                "Check that it was copied whole, and alone."
            )
        if self.url():  # A server of one's own seldom wants a key.
            return
        if self.provider in _SELF_HOSTED:
            raise UsageError(f"{self.name} needs its server's address. Give --base-url, or set {needs.url}.")
        if not self.key():
            otherwise = ", or give --base-url for a server of your own" if self.provider == "openai-chat" else ""
            raise UsageError(f"{self.name} needs a key. Set {' or '.join(needs.keys)}{otherwise}.")


def choices(names: Sequence[str], base_url: str | None) -> list[Choice]:
    """`base_url` goes to the `openai-chat` models, so that a hosted one can be their fallback. With none, to all."""
    found = [*map(_parse, names)]
    if not found:
        raise UsageError("Name at least one model, as PROVIDER:NAME.")
    if base_url is None:
        return found
    url, providers = _checked_url("--base-url", base_url), {each.provider for each in found}
    served = "openai-chat" if "openai-chat" in providers else providers.pop() if len(providers) == 1 else ""
    if served not in PROVIDERS or not PROVIDERS[served].url:
        raise UsageError("--base-url names a compatible server. Write the model that it serves as openai-chat:NAME.")
    if served == "anthropic":  # Its SDK adds these, where OpenAI's wants them given.
        url = url.removesuffix("/messages").removesuffix("/v1")
    return [each._replace(base_url=url) if each.provider == served else each for each in found]


def _parse(name: object) -> Choice:
    provider, _, model = (name if isinstance(name, str) else "").partition(":")
    if not provider.strip() or not model.strip():
        raise UsageError(
            f"A model is written PROVIDER:NAME, such as anthropic:claude-sonnet-5-5 or openai-chat:NAME, not {name!r}."
        )
    return Choice(provider.strip().lower(), model.strip())


def _checked_url(source: str, text: str) -> str:
    # Servers print the whole endpoint, and that is what gets pasted.
    url = text.strip().rstrip("/").removesuffix("/chat/completions")
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    # It is not quoted, since it may hold a password.
    raise UsageError(f"{source} must be an http or https URL, such as http://127.0.0.1:8080/v1.")


def _first_set(variables: Sequence[str]) -> str | None:
    """White space comes from the file that a value was saved in, and no header may hold it."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # Its parent is missing too.
        return False
