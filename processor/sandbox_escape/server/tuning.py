"""Tunes the interpreter and the allocator for a dedicated server process."""

import ctypes
import gc
import sys

from sandbox_escape.detectors.text.hyperscan_set import TieredSet

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# RE2 releases the GIL for each match. During a long scan, reacquiring it takes this interval (default: 5 ms).
_GIL_SWITCH_INTERVAL_SECONDS = 0.0002
_HYPERSCAN_THRESHOLD_BYTES = 1 << 20  # A busy server always repays the compilation, so RE2's automaton need not grow.


def tune_before_start() -> None:
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
    TieredSet.threshold_bytes = _HYPERSCAN_THRESHOLD_BYTES
    # glibc would return each batch's buffers to the kernel, and fault their pages in again for the next.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        mallopt(_M_TRIM_THRESHOLD, 8 << 20)
        mallopt(_M_ARENA_MAX, 1)  # Otherwise each thread's arena would retain up to the trim threshold.


def tune_after_start() -> None:
    """Objects created at startup live until exit, so the garbage collector can skip them."""
    gc.freeze()
