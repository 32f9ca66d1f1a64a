"""Giving back the memory of streams that have ended."""

import asyncio
import ctypes
import gc
import sys
from collections.abc import Callable

_EVERY_S = 2.0


async def give_back(streams_ended: Callable[[], int]) -> None:
    """For a process that is the server alone, once it has started.

    A failed call's traceback ties its decoder in a cycle, which Python may leave for long, and
    glibc keeps what is freed between other blocks.
    """
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    gc.collect()
    gc.freeze()  # So that a collection looks only at what streams have made.
    seen = None
    while True:
        if seen != (seen := streams_ended()):
            gc.collect()
            if trim:
                await asyncio.to_thread(trim, 0)
        await asyncio.sleep(_EVERY_S)
