"""How the server's processes come to an end."""

import asyncio
import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable

EXIT_S = 4.5
_PR_SET_PDEATHSIG = 1


def stop_signal() -> asyncio.Event:
    """Is set by SIGTERM, SIGHUP or Ctrl-C. Should another thread catch the signal, Python runs
    its handler only when the loop next wakes.
    """
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    numbers = [signal.SIGTERM, signal.SIGINT]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    for number in numbers:
        signal.signal(number, lambda *_: stop.is_set() or loop.call_soon_threadsafe(stop.set))
    return stop


def end_soon() -> None:
    """Should a library hang on the way out, this says where and ends the process."""
    faulthandler.dump_traceback_later(EXIT_S, exit=True, file=sys.__stderr__ or 2)


def end_with_parent(tidy: Callable[[], object] | None = None) -> None:
    """In a child, whose parent may be killed. On Linux this ends even one that has been stopped."""

    def wait() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        if tidy:
            tidy()
        os._exit(0)

    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGCONT if tidy else signal.SIGKILL)
    threading.Thread(target=wait, daemon=True).start()
