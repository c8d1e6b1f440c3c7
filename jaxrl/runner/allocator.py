"""Tuning how a process manages its memory."""

import atexit
import ctypes
import gc
import sys

# The parameters of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

_ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000


def configure_allocator() -> None:
    """Make glibc reuse freed blocks of up to 256 MiB, for the rest of this process.

    By default it returns them to the kernel, so every compiled call takes page faults on its
    scratch memory. That nearly doubles the time of a convolutional update on a CPU.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**29)


def configure_garbage_collector() -> None:
    """Collect cycles less often, and not at exit. Only a process that jaxrl owns should call it.

    Imports and tracing create many objects that stay alive, which each collection visits again.
    """
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
