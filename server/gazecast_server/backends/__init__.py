"""Choosing a backend. Each one's engine is imported only when it is tried."""

import ctypes
import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import closing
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
    why, candidates = "as asked", [name]
    if name == "auto" and _has_nvidia_gpu():
        why, candidates = "the fastest that runs", list(FASTEST_FIRST)
    elif name == "auto":
        why, candidates = NO_GPU, ["cpu"]
    while True:
        candidate = candidates.pop(0)
        try:
            backend = _open(manifest, candidate, slots, threads)
        except Exception as error:
            refusal = f"The {candidate} backend cannot run: {_explain(error)}"
            if not candidates:
                raise BackendError(refusal) from error
            log.warning("%s", refusal)
        else:
            log.info("%s runs on %s (%s).", manifest.name, backend.description, why)
            return backend
        gc.collect()  # The next backend needs the GPU memory that this one had.


def may_use_gpu(name: str) -> bool:
    return name not in ("cpu", "null") and _has_nvidia_gpu()


def capabilities(manifest: Manifest) -> Iterator[Capability]:
    """Opens each backend, in the order that "auto" tries them. A GPU's must pass its self-check."""
    for name in FASTEST_FIRST:
        try:
            with closing(_open(manifest, name, slots=1, threads=1)) as backend:
                backend.prepare(manifest.shapes[0])
                found = Capability(name, True, backend.description)
        except Exception as error:
            found = Capability(name, False, _explain(error))
        yield found


def _open(manifest: Manifest, name: str, slots: int, threads: int) -> Backend:
    if name == "null":
        from gazecast_server.backends.null import NullBackend

        return NullBackend(threads)
    if name == "cpu":
        from gazecast_server.backends.cpu import CpuBackend

        return CpuBackend(manifest, threads, os.environ.get("GAZECAST_CPU_PRECISION") or None)

    if not _has_nvidia_gpu():
        raise BackendError(f"{NO_GPU}; `nvidia-smi` must list one.")
    from gazecast_server.backends import gpu, self_check

    engine: gpu.Engine
    if name == "tensorrt":
        from gazecast_server.backends import tensorrt_library
        from gazecast_server.backends.tensorrt_engine import TensorRtEngine

        library, max_batch = tensorrt_library.installed(), gpu.batch_sizes(manifest, slots)[-1]
        engine = TensorRtEngine(library, manifest, gpu.cuda_device(), max_batch)
    else:
        from gazecast_server.backends.torch_engine import TorchEngine

        engine = TorchEngine(manifest, gpu.cuda_device())
    runner = gpu.Runner(manifest, engine, slots)
    self_check.verify(runner, manifest)
    return runner


def _has_nvidia_gpu() -> bool:
    """Asks the driver itself, since importing torch to ask takes seconds."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    failed = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    return not failed and count.value > 0


def _explain(error: Exception) -> str:
    """One line. A GPU's libraries fail in many ways, and none of them may stop "auto"."""
    if isinstance(error, ModuleNotFoundError):
        package = "openvino" if error.name == "openvino" else "'gazecast[gpu]'"
        return f"{error.name} is not installed: pip install {package}."
    kind = "" if isinstance(error, BackendError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())
