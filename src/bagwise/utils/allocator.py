"""Keeping freed memory for the next slice."""

import ctypes
import os
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def reuse_freed_memory() -> None:
    """Let glibc keep up to 128 MB of freed blocks per heap, unless the user has tuned it.

    It otherwise returns each slice's arrays to the system, and faulting their pages in again takes
    longer than the convolution that fills them.
    """
    is_tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**27)
