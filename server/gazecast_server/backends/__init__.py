"""Choosing a backend. Each one's engine is imported only when it is tried."""

import ctypes
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gazecast_models.manifest import Manifest
from gazecast_server.backends.base import Backend, BackendError

FASTEST_FIRST = ("tensorrt", "torch", "cpu")
NAMES = ("auto", *FASTEST_FIRST, "null")
NO_GPU = "no NVIDIA GPU was found"

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Capability:
    """detail: the engine and device, or why the backend cannot run and the way out."""

    backend: str
    usable: bool
    detail: str


def open_backend(manifest: Manifest, name: str = "auto", *, slots: int, threads: int) -> Backend:
    """The named backend, or for "auto" the fastest that runs this model here."""
    if name not in NAMES:
        raise BackendError(f"There is no backend named {name!r}: choose from {', '.join(NAMES)}.")
    reasons = []
    if name == "auto" and not _has_nvidia_gpu():
        name, reasons = "cpu", [NO_GPU]
    candidates = FASTEST_FIRST if name == "auto" else (name,)
    for candidate in candidates:
        try:
            with _explained():
                backend = _open(manifest, candidate, slots, threads)
            break
        except BackendError as error:
            if candidate == candidates[-1]:
                raise BackendError(f"The {candidate} backend cannot run: {error}") from error
            reasons.append(f"not {candidate}: {str(error).rstrip('.')}")
    else:
        raise AssertionError(candidates)
    why = "; ".join(reasons) or ("the fastest backend" if name == "auto" else "as asked")
    level = logging.WARNING if len(candidates) > 1 and reasons else logging.INFO
    log.log(level, "%s runs on %s (%s).", manifest.name, backend.description, why)
    return backend


def capabilities() -> list[Capability]:
    """What each backend would run on, in the order that "auto" tries them."""
    found = []
    for name in FASTEST_FIRST:
        try:
            with _explained():
                found.append(Capability(name, True, _describe(name)))
        except BackendError as error:
            found.append(Capability(name, False, str(error)))
    return found


def _open(manifest: Manifest, name: str, slots: int, threads: int) -> Backend:
    if name == "null":
        from gazecast_server.backends.null import NullBackend

        return NullBackend(threads)
    if name == "cpu":
        from gazecast_server.backends.cpu import CpuBackend

        return CpuBackend(manifest, threads, os.environ.get("GAZECAST_CPU_PRECISION") or None)

    _require_gpu()
    from gazecast_server.backends import gpu

    engine: gpu.Engine
    if name == "tensorrt":
        from gazecast_server.backends.tensorrt_engine import TensorRtEngine

        engine = TensorRtEngine(manifest, gpu.cuda_device())
    else:
        from gazecast_server.backends.torch_engine import TorchEngine

        engine = TorchEngine(manifest, gpu.cuda_device())
    runner = gpu.Runner(manifest, engine, slots)
    # Only running it shows whether this engine works on this GPU.
    runner.prepare(manifest.shapes[0])
    return runner


def _describe(name: str) -> str:
    if name == "cpu":
        from gazecast_server.backends import cpu

        return f"{cpu.describe()} ({', '.join(cpu.fast_precisions())})"
    _require_gpu()
    from gazecast_server.backends import gpu, tensorrt_engine, torch_engine

    return (tensorrt_engine if name == "tensorrt" else torch_engine).describe(gpu.cuda_device())


def _require_gpu() -> None:
    if not _has_nvidia_gpu():
        raise BackendError(f"{NO_GPU}; `nvidia-smi` must list one.")


def _has_nvidia_gpu() -> bool:
    """Asks the driver itself, since importing torch to ask takes seconds."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        package = "openvino" if error.name == "openvino" else "'gazecast[gpu]'"
        raise BackendError(f"{error.name} is not installed: pip install {package}.") from error
    except (ImportError, OSError, RuntimeError) as error:
        raise BackendError(" ".join(str(error).split())) from error
