"""Masking, and children's environments."""

import random

import pytest

from pidd_serve.access.secrets import LONG_SECRET_CHARS, MASK, Secrets
from tests.harnesses.support import KEY


def test_masking_in_pieces_equals_masking_the_whole_however_the_text_is_cut():
    for seed in range(300):
        chance = random.Random(seed)
        # From two letters, secrets overlap themselves and each other.
        first = "".join(chance.choices("ab", [4, 1], k=LONG_SECRET_CHARS))
        values = [first, first + "ab", first[5:] + "bbaab"]
        secrets = Secrets(*values)
        text = "".join(chance.choice(values)[: chance.choice([3, 9, 99])] + chance.choice(["", "x"]) for _ in range(8))
        cuts = sorted(chance.choices(range(len(text)), k=chance.randrange(40)))
        stream = secrets.stream()
        shown = "".join(stream.feed(text[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)) + stream.end()
        assert shown == secrets.mask(text), f"seed {seed}"
        assert not any(value in shown for value in values), f"seed {seed}"


def test_only_what_could_begin_a_secret_is_held_back():
    stream = Secrets(KEY).stream()
    assert [stream.feed(piece) for piece in ("it is sk-", "ip, ", KEY)] == ["it is ", "sk-ip, ", MASK]


@pytest.mark.parametrize(("key", "before"), [(KEY, ""), (KEY, "it is "), (KEY, "KEY="), ("hunter2", "mysql -p")])
def test_no_character_of_a_key_shows_however_slowly_it_comes(key, before):
    stream = Secrets(key).stream()
    assert "".join(stream.feed(char) + stream.pause() for char in before + key) + stream.end() == before + MASK


def test_a_pause_shows_the_end_of_a_word():
    stream = Secrets(KEY).stream()
    for pieces, shown in [
        (["cats", "k", "s", "!"], ["cat", "s", "", "k", "", "s", "!", "", ""]),
        (["sk", KEY[2:3], KEY[3:]], ["", "", "", "", MASK, "", ""]),
        (["yes"], ["ye", "s", ""]),
    ]:
        assert [each for piece in pieces for each in (stream.feed(piece), stream.pause())] + [stream.end()] == shown


def test_json_is_masked_throughout():
    assert Secrets(KEY).mask({KEY: [1, None, {"a": f"<{KEY}>"}]}) == {MASK: [1, None, {"a": f"<{MASK}>"}]}


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        ("OPENAI_API_KEY", "k" * LONG_SECRET_CHARS, True),
        ("OPENAI_API_KEY", "k" * (LONG_SECRET_CHARS - 1), True),
        *(("DB_PASSWORD", short, True) for short in ("hunter2", "s3cr3t", "xKqjZvbw", "open!sesame", "sk-1234")),
        *(("API_KEY", plain, False) for plain in ("unused", "EMPTY", "lm-studio", "not_needed", "128000", "a1b2")),
        ("DB_PASSWORD_PROD", "Tr0ub4dor", True),
        ("PASSWORD_HASH", "argon2", False),
        ("TOKEN_ENCODING", "cl100k_base", False),
        ("EOS_TOKEN", "<|im_end|>", False),
        ("OPENAI_API_KEY", f"{KEY}\r", True),
        ("AWS_BEARER_TOKEN_BEDROCK", KEY, True),
        ("AWS_SECRET_ACCESS_KEY", "/starts+with+a+slash+by+chance", True),
        ("db_password", KEY, True),
        ("PGPASSWORD", KEY, True),
        ("VAULT_TOKEN_FILE", "secrets/vault-token.txt", False),
        ("SSH_KEY", __file__, False),
        ("TOKENIZERS_CACHE", KEY, False),
        ("CACHE_KEY_PREFIX", "myapp-production", False),
        ("TOKEN_ISSUER", "https://login.example.com", False),
        ("STRIPE_PUBLISHABLE_KEY", KEY, False),
        ("KEY_VAULT_GROUP", "myapp-production-eu1", False),
        ("TOKEN_FOR_CI", KEY, True),
        ("API_KEY_BACKEND", "correct-horse-battery", True),
        ("DB_PASSWORD_PROD", "correct-horse-battery", True),
        ("DEPLOY_KEY_2", "correct-horse-battery", True),
    ],
)
def test_a_variable_is_known_for_a_key_by_its_name(monkeypatch, name, value, masked):
    monkeypatch.setenv(name, value)
    assert Secrets().mask(value.strip()) == (MASK if masked else value)


def test_the_password_in_a_variables_url_is_masked_and_the_rest_is_not(monkeypatch):
    monkeypatch.setenv("DATABASE_URL", "postgres://shop:p%40ss1word@[::1]:5432/shop")
    monkeypatch.setenv("TEST_URL", "postgres://postgres:postgres@db/shop")
    said = "postgres://shop:p%40ss1word@[::1]:5432/shop p@ss1word"
    assert Secrets().mask(said) == f"postgres://shop:{MASK}@[::1]:5432/shop {MASK}"


def test_programs_get_the_environment_and_tools_only_what_is_named(monkeypatch):
    given = dict.fromkeys(["PATH", "ACME_API_KEY", "TZ", "XDG_DATA_HOME", "LISTEN_ADDRESS"], "x")
    ours = dict.fromkeys(["PIDD_EXEC", "LISTEN_FDS", "NOTIFY_SOCKET", "CREDENTIALS_DIRECTORY", "WATCHDOG_USEC"], "x")
    monkeypatch.setattr("os.environ", {**given, **ours, "AUTH": "Bearer the-doors-own-token"})
    secrets = Secrets(tokens=["the-doors-own-token"])
    assert secrets.program_environment() == given
    assert secrets.tool_environment(["TZ", "AUTH", "UNSET"]) == {"PATH": "x", "TZ": "x"}
