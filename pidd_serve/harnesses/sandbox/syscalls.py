"""The Linux system calls that the standard library does not wrap."""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Final

_LIBC: Final = ctypes.CDLL(None, use_errno=True)
_CAPABILITY_VERSION_3: Final = 0x20080522


def call(function: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    """Call a function of the C library, such as `syscall`. Raises `OSError` if it fails."""
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_LIBC, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def drop_capabilities() -> None:
    """For the calling thread. With `no_new_privs` set, not even root's programs get them back."""
    call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))
