"""The thread that answers a confined child's system calls."""

import subprocess
import sys

from tests.support import HANG_S

# Its own call is handed to a handler, which interrupts that call. A kernel before 5.19 lets any signal do so.
INTERRUPTED_CALL = """
import contextlib, queue, signal, threading
from pidd_serve.harnesses.sandbox import listener, seccomp, syscalls

PATH = b"no-such-file"
gave_up, read = threading.Event(), queue.SimpleQueue()

def handler(caller, arguments):
    read.put(caller.text(arguments[0]))
    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
    gave_up.wait()
    try:
        read.put(caller.text(arguments[0]))
    except FileNotFoundError:
        read.put("refused")

signal.signal(signal.SIGUSR1, lambda *_: None)
handed = listener.start({"truncate": handler}, contextlib.nullcontext())
syscalls.call("prctl", 38, 1, 0, 0, 0)  # PR_SET_NO_NEW_PRIVS
program = seccomp.compiled([seccomp.Rule("truncate", seccomp.ASK_US)])
handed.put(seccomp.filter_this_thread(program, seccomp.NEW_LISTENER))
with contextlib.suppress(InterruptedError):
    syscalls.call("truncate", PATH, 0)
gave_up.set()
print(read.get(), read.get())
"""


def test_the_memory_of_a_caller_that_no_longer_waits_is_not_used(tmp_path):
    command = [sys.executable, "-c", INTERRUPTED_CALL]
    said = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=HANG_S)
    assert said == "b'no-such-file' refused\n"
