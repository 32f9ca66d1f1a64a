"""Check and time gazecast on this machine's GPU, and write one report: `make gpu-check`.

First each backend runs alone, on synthetic frames. Then the whole server runs on the fastest, with
real video and cursors. The first part needs neither PyAV, gRPC nor OpenVINO.
"""

import argparse
import importlib.metadata
import platform
import shutil
import subprocess
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gazecast_models import catalog
from gazecast_models.configs import CONFIGS
from gazecast_models.manifest import Manifest, ModelError
from gazecast_models.scoring.metrics import cc
from gazecast_server.backends import gpu, open_backend, self_check
from gazecast_server.backends.base import BackendError, Step
from gazecast_server.backends.self_check import FRAME_S, SAME, scene
from gazecast_server.backends.torch_engine import TorchEngine
from gazecast_server.settings import cores

_LIBRARIES = "gazecast torch tensorrt-cu13 tensorrt-cu12 tensorrt-rtx-cu13 av openvino".split()
_LOOK_EVERY = 4
_MOST_PROCESSES = 4


def describe_machine() -> Iterator[str]:
    yield f"Python {platform.python_version()} on {platform.platform()}"
    for name in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            yield f"{name} {importlib.metadata.version(name)}"
    if smi := shutil.which("nvidia-smi"):
        query = [smi, "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv"]
        yield subprocess.run(query, capture_output=True, text=True).stdout.strip()


def find_model(name: str, scratch: Path) -> Manifest:
    """A model of the family that is not here runs with random weights, which take as long."""
    try:
        return catalog.find(name, allow_untrained=True)
    except ModelError:
        if name not in CONFIGS:
            raise
    from gazecast_models.export import export_untrained

    return export_untrained(name, scratch / name)


def check_backend(manifest: Manifest, name: str, streams: int, seconds: float) -> Iterator[str]:
    start_s = time.perf_counter()
    if name == "eager":
        engine = TorchEngine(manifest, gpu.cuda_device())
        runner: Any = gpu.Runner(manifest, engine, streams, capture=False)
    else:
        runner = open_backend(manifest, name, slots=streams, threads=1)
    with closing(runner):
        yield f"{runner.description}: ready in {time.perf_counter() - start_s:.1f} s"
        yield f"least correlation {self_check.verify(runner, manifest):.5f} with the CPU"
        for size in (min(size, streams) for size in runner.batches):
            call_s = _call_s(runner, manifest, size, _LOOK_EVERY, seconds)
            yield f"batch {size}: {1e3 * call_s:.3f} ms, {size / call_s:,.0f} frames/s"
        look_s = _call_s(runner, manifest, 1, 1, seconds)
        yield f"one frame with the backbone: {1e3 * look_s:.3f} ms"


def _call_s(runner: gpu.Runner, manifest: Manifest, size: int, every: int, seconds: float) -> float:
    """From pictures to maps in host memory, with the backbone on one frame in `every`."""
    shape = manifest.shapes[0]
    picture = scene(shape, 0, 0)
    rounds = [
        [Step(slot, picture, FRAME_S, (slot + turn) % every == 0) for slot in range(size)]
        for turn in range(every)
    ]
    times_s: list[float] = []
    while not times_s or sum(times_s) < seconds:
        start_s = time.perf_counter()
        for steps in rounds:
            runner.step(shape, steps)
        times_s.append((time.perf_counter() - start_s) / every)
    return float(np.median(times_s))


def check_server(
    model: str, backend: str, video: Path, streams: int, seconds: float, *flags: str
) -> Iterator[str]:
    """`gazecast serve` gives the CPU's maps for a video with cursors, and then takes live loads."""
    import gazecast
    from gazecast_bench.processes import Server, command

    times_s = np.arange(0, 6, 0.05)
    circle = 0.5 + 0.3 * np.stack([np.cos(times_s), np.sin(times_s)], 1)
    cursors = gazecast.Cursors.from_tracks(times_s, np.stack([circle, circle + 0.02], 1))

    def maps(*flags: object) -> tuple[Any, Server]:
        server = Server("--model", model, *flags, GAZECAST_CPU_PRECISION="f32")
        stack.enter_context(server)
        with gazecast.Client(server.address) as client:
            return np.stack([f.density for f in client.predict(video, cursors=cursors)]), server

    with ExitStack() as stack:
        expected, _ = maps("--backend", "cpu")
        limits = "--max-streams", streams, "--max-load", 0
        found, server = maps("--backend", backend, *limits, *flags)
        least = float(cc(found, expected).min())
        yield f"{len(found)} frames with cursors: least correlation {least:.5f} with the CPU"
        if not least >= SAME:
            raise BackendError("The server's maps differ from the CPU's.")
        loads = sorted({1, max(1, streams // 16), max(1, streams // 4)})
        bench = command("bench", video, "--height", 720, "--no-references", "--streams", *loads)
        bench += ["--viewers", "8", "--seconds", str(seconds)]
        bench += ["--server", server.address, "--metrics", server.metrics_address]
        result = subprocess.run(bench, capture_output=True, text=True)
        yield (result.stdout + result.stderr).rstrip()
        result.check_returncode()


class Report:
    """Printed as it grows, since building engines takes minutes."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.failed: list[str] = []

    def say(self, line: str) -> None:
        print(line, flush=True)
        self.lines.append(line)

    def section(self, title: str, check: Callable[[], Iterator[str]]) -> bool:
        self.say(f"\n{title}")
        try:
            for text in check():
                self.say(textwrap.indent(text, "  "))
        except Exception as error:
            self.say(f"  FAILED. {type(error).__name__}: {error}")
            self.failed.append(title)
        return title not in self.failed


def _serve_demo(
    args: argparse.Namespace, backend: str, scratch: Path, *flags: str
) -> Iterator[str]:
    video = args.video or scratch / "demo.mp4"
    if not args.video and not video.exists():
        from gazecast_bench import demo

        demo.write(video)
    yield from check_server(args.models[0], backend, video, args.streams, 10, *flags)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add, backends = parser.add_argument, ["tensorrt", "torch", "eager"]
    add("models", nargs="*", default=[catalog.DEFAULT_MODEL], metavar="NAME|PATH")
    add("--backends", nargs="+", choices=backends, default=backends[:2])
    add("--streams", type=int, default=256, help="as --max-streams, which sets the largest batch")
    add("--seconds", type=float, default=0.3, help="to time each batch size for")
    add("--video", type=Path, help="for the server; default: the demo's clip")
    add("--no-server", action="store_true", help="check only the backends")
    add("-o", "--output", type=Path, default=Path("out/gpu-report.txt"))
    args = parser.parse_args(arguments)

    report, ran = Report(), []
    report.section("The machine", describe_machine)
    with tempfile.TemporaryDirectory() as scratch:
        for model in args.models:
            manifest = find_model(model, Path(scratch))
            weights = "" if manifest.trained else " with random weights"
            for name in args.backends:
                check = partial(check_backend, manifest, name, args.streams, args.seconds)
                if report.section(f"{manifest.name}{weights} on {name}", check):
                    ran.append(name)
        fastest = next((name for name in backends[:2] if name in ran), None)
        if fastest and not args.no_server:
            serve = partial(_serve_demo, args, fastest, Path(scratch))
            report.section(f"The whole server on {fastest}", serve)
            nvdec = partial(serve, "--hardware-decoder", "cuda")
            report.section(f"The whole server on {fastest}, with NVDEC", nvdec)
            if (count := min(cores() // 2, _MOST_PROCESSES)) > 1:
                several = partial(nvdec, "--processes", str(count))
                report.section(f"The same in {count} processes", several)

    report.say("")
    if "tensorrt" in args.backends and "tensorrt" not in ran:
        report.say("FAILED: TensorRT was not checked. --backends torch checks torch alone.")
    report.say(f"FAILED: {'; '.join(report.failed)}." if report.failed else "PASSED.")
    args.output.parent.mkdir(parents=True, exist_ok=True)
    args.output.write_text("\n".join(report.lines).strip() + "\n", encoding="utf-8")
    print(f"This report is in {args.output}. Please send it to us, whatever it says.")
    return int(bool(report.failed))


if __name__ == "__main__":
    raise SystemExit(main())
