"""Peak memory on a short and a long video: of commands alone, and of a server and its client."""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gazecast_bench import footage
from gazecast_bench.processes import Server, command

KINDS = ("predict", "served", "encode", "reframe")


def peak_mb(process: int) -> float:
    """From /proc, since a child's own accounts would begin at its parent's size."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return 0


def run(*arguments: object) -> float:
    peak = 0.0
    with subprocess.Popen(
        words := command(*arguments, "--force"), stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak = max(peak, peak_mb(process.pid))
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, words)
    return peak


def measure(minutes: float, kinds: Sequence[str], height: int = 180) -> dict[str, float]:
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        lap, maps = footage.broadcast(folder / "lap.mp4", height), folder / "out.npz"
        video = footage.looped(lap, folder / "in.mp4", 60 * minutes)
        run("predict", lap, "-o", maps)  # Compiles the model, once.
        if "served" in kinds:
            with Server("--processes", 1) as server:
                found["predict --server"] = run(
                    "predict", video, "-o", maps, "--server", server.address
                )
                found["its server"] = peak_mb(server.process.pid)
        outputs: dict[str, tuple[object, ...]] = {
            "predict": ("-o", maps),
            "encode": ("-o", folder / "out.mkv", "--preset", "ultrafast"),
            "reframe": ("--boxes", folder / "out.csv"),
        }
        return found | {kind: run(kind, video, *outputs[kind]) for kind in kinds if kind in outputs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, nargs="+", default=[6, 60])
    parser.add_argument("--only", choices=KINDS, nargs="+", default=KINDS)
    args = parser.parse_args()
    for minutes in args.minutes:
        cells = (f"{name} {mb:.0f} MB" for name, mb in measure(minutes, args.only).items())
        print(f"{minutes:g} minutes", *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
