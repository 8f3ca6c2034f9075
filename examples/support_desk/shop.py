"""The shop's own users and orders, in SQLite. Replace this file with calls to your own systems.

python shop.py customer NAME | staff NAME | order NAME CENTS
"""

import contextlib
import getpass
import hashlib
import hmac
import os
import secrets
import sqlite3
import sys
from typing import NamedTuple

TABLES = """
CREATE TABLE IF NOT EXISTS users (id TEXT PRIMARY KEY, name TEXT UNIQUE, staff INTEGER, salt BLOB, hash BLOB);
CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, user TEXT NOT NULL, cents INTEGER, refunded INTEGER);
"""


class User(NamedTuple):
    id: str  # Random, so that whoever takes over a name does not get its conversation too.
    name: str
    staff: bool


def query(sql: str, *values: object) -> tuple | None:
    """The first row. Each call connects anew, since a connection made at import would be shared by all runs."""
    with contextlib.closing(sqlite3.connect(os.environ.get("DESK_DATABASE", "shop.sqlite"))) as db, db:
        db.executescript(TABLES)
        return next(iter(db.execute(sql, values).fetchall()), None)


def hashed(password: str, salt: bytes) -> bytes:
    return hashlib.scrypt(password.encode(), salt=salt, n=2**14, r=8, p=5)


def add_user(name: str, password: str, *, staff: bool) -> None:
    id, salt = secrets.token_hex(12), secrets.token_bytes(16)
    query("INSERT INTO users VALUES (?, ?, ?, ?, ?)", id, name, staff, salt, hashed(password, salt))


def sign_in(name: str, password: str) -> User | None:
    # An unknown name takes as long to refuse as a wrong password.
    id, staff, salt, hash = query("SELECT id, staff, salt, hash FROM users WHERE name = ?", name) or ("", 0, b"", b"")
    return User(id, name, bool(staff)) if hmac.compare_digest(hashed(password, salt), hash) else None


def add_order(name: str, cents: int) -> int | None:
    row = query("INSERT INTO orders SELECT NULL, id, ?, 0 FROM users WHERE name = ? RETURNING number", cents, name)
    return row and row[0]


def refundable_order(user_id: str, number: int) -> dict | None:
    sql = "SELECT name, cents FROM orders JOIN users ON id = user WHERE user = ? AND number = ? AND NOT refunded"
    row = query(sql, user_id, number)
    return row and {"number": number, "customer": row[0], "price": f"${row[1] / 100:.2f} for order {number}"}


def refund(number: int) -> None:
    query("UPDATE orders SET refunded = 1 WHERE number = ?", number)


def main(words: list[str]) -> None:
    match words:
        case ["customer" | "staff" as role, name] if name.isascii() and ":" not in name:
            password = getpass.getpass() if sys.stdin.isatty() else input()
            if len(password) < 8 or not password.isascii():
                sys.exit("A password must be 8 or more ASCII characters.")
            try:
                add_user(name, password, staff=role == "staff")
            except sqlite3.IntegrityError:
                sys.exit(f"There is a user {name} already.")
        case ["order", name, cents] if cents.isdecimal():
            print("order", add_order(name, int(cents)) or sys.exit(f"There is no user {name}."))
        case _:
            sys.exit(f"Usage: {__doc__.splitlines()[-1]}. A name is ASCII, with no colon.")


if __name__ == "__main__":
    main(sys.argv[1:])
