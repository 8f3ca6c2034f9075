"""System V IPC and POSIX message queues: a child has its own, and none of this test's."""

import ctypes
import os
import secrets
import sys
from pathlib import Path

from tests.sandbox.support import run, shell, write
from tests.support import until

LIBC = ctypes.CDLL(None)
CREATE, EXCLUSIVE, NO_WAIT = 0o1600, 0o2000, 0o4000
PRELUDE = """
import ctypes, errno, os, struct
libc = ctypes.CDLL(None, use_errno=True)
libc.shmat.restype = ctypes.c_long
buffer = ctypes.create_string_buffer(b"\\1" + bytes(255))
def tell(*calls):
    for name, *given in calls:
        print("ok" if getattr(libc, name)(*given) >= 0 else errno.errorcode[ctypes.get_errno()])
"""


def python(runs, door, code):
    return run(door, f"{sys.executable} -S {write(runs.dir / 'work/script.py', PRELUDE + code)}").split()


def ids(kind):
    return {int(line.split()[1]) for line in Path("/proc/sysvipc", kind).read_text().splitlines()[1:]}


def test_objects_outside_cannot_be_found_used_or_removed(runs):
    key = secrets.randbits(30) + 1
    flags, name = CREATE | EXCLUSIVE, f"/pidd-test-{key}".encode()
    shm, sem, msg = LIBC.shmget(key, 8, flags), LIBC.semget(key, 1, flags), LIBC.msgget(key, flags)
    os.close(LIBC.mq_open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600, None))
    code = f"""
up = struct.pack("Hhh", 0, 1, 0)
tell(("shmget", {key}, 0, 0), ("semget", {key}, 0, 0), ("msgget", {key}, 0))
tell(("shmat", {shm}, None, 0), ("semop", {sem}, up, 1), ("semtimedop", {sem}, up, 1, None))
tell(("msgsnd", {msg}, buffer, 1, 0), ("msgrcv", {msg}, buffer, 8, 0, {NO_WAIT}))
tell(("shmctl", {shm % 32768}, 15, buffer))  # By its place in the machine's table.
tell(("shmctl", {shm}, 0, None), ("semctl", {sem}, 0, 0), ("msgctl", {msg}, 0, None))
tell(("mq_open", {name}, os.O_RDWR), ("mq_unlink", {name}))
"""
    try:
        with shell(runs) as door:
            assert python(runs, door, code) == ["ENOENT"] * 3 + ["EINVAL"] * 9 + ["EACCES"] * 2
        with shell(runs, sandbox="off") as door:
            assert python(runs, door, code) == ["ok"] * 14
    finally:
        LIBC.shmctl(shm, 0, None), LIBC.semctl(sem, 0, 0), LIBC.msgctl(msg, 0, None), LIBC.mq_unlink(name)


def test_a_childs_own_objects_work_and_go_with_it(runs):
    code = f"""
shm, sem, msg = libc.shmget(7, 8, {CREATE}), libc.semget(7, 1, {CREATE}), libc.msgget(7, {CREATE})
if not os.fork():
    ctypes.memmove(libc.shmat(libc.shmget(7, 0, 0), None, 0), b"shared", 6)
    libc.msgsnd(libc.msgget(7, 0), struct.pack("l4s", 1, b"sent"), 4, 0)
    libc.semop(libc.semget(7, 0, 0), struct.pack("Hhh", 0, 1, 0), 1)
    os._exit(0)
tell(("semop", sem, struct.pack("Hhh", 0, -1, 0), 1), ("msgrcv", msg, buffer, 8, 0, 0))
print(ctypes.string_at(libc.shmat(shm, None, 0)).decode(), buffer[8:12].decode())
tell(("shmget", 7, 8, {CREATE | EXCLUSIVE}), ("shmget", 7, 9, 0), ("shmctl", shm, 2, buffer))
tell(("shmctl", shm, 0, None), ("shmget", 7, 0, 0), ("shmat", shm, None, 0))
print(libc.shmget(0, 8, 0o600), sem, msg)
"""
    with shell(runs) as door:
        *said, shm, sem, msg = python(runs, door, code)
        assert said == ["ok", "ok", "shared", "sent", "EEXIST", "EINVAL", "ok", "ok", "ENOENT", "ok"]
        made = {"shm": int(shm), "sem": int(sem), "msg": int(msg)}
        assert min(made.values()) >= 0
        until(lambda: not any(id in ids(kind) for kind, id in made.items()), "the objects are removed")
