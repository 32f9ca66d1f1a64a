"""Time and peak memory of `predict` and of `reframe --boxes`, on a short and a long video.

Both are one shot: the start of the given video, played to and fro.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av

from gazecast_media import writer
from gazecast_media.demuxer import copy_of
from gazecast_media.source import Source

_RATE, _HALF_LAP = 30, 75


def looped(video: Path, folder: Path, minutes: float) -> Path:
    with Source(video) as source:
        videos = [frame.video for frame in islice(source.decode(), _HALF_LAP)]
    there = [each.reformat(format="yuv420p").to_ndarray() for each in videos if each]
    lap = [av.VideoFrame.from_ndarray(each, "yuv420p") for each in there + there[::-1]]
    once, path = folder / "lap.mp4", folder / f"{minutes:g}.mp4"
    writer.write_video(once, ((i / _RATE, each) for i, each in enumerate(lap)), Fraction(_RATE))
    with av.open(once) as given, av.open(path, "w") as output:
        stream = output.add_stream_from_template(given.streams.video[0])
        packets = [packet for packet in given.demux() if packet.size]
        for turn in range(round(minutes * 60 * _RATE / len(lap))):
            for packet in packets:
                copy, shift = copy_of(packet), round(turn * len(lap) / (_RATE * packet.time_base))
                copy.pts, copy.dts = (packet.pts or 0) + shift, (packet.dts or 0) + shift
                copy.time_base, copy.is_keyframe = packet.time_base, packet.is_keyframe
                copy.stream = stream
                output.mux(copy)
    return path


def run(*arguments: str | Path) -> tuple[float, float]:
    """Seconds, and megabytes at the peak."""
    start_s, peak_kb = time.perf_counter(), 0
    command = [sys.executable, "-m", "gazecast_cli", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        # A child's own accounts would begin at this process's size.
        while process.poll() is None:
            for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
                if line.startswith("VmHWM:"):
                    peak_kb = int(line.split()[1])
            time.sleep(0.02)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start_s, peak_kb / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--minutes", type=float, nargs="+", default=[1, 10])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run("predict", args.video, "-o", folder / "warm.npz")
        for minutes in args.minutes:
            video = looped(args.video, folder, minutes)
            for name, flag, suffix in (("predict", "-o", "npz"), ("reframe", "--boxes", "csv")):
                seconds, megabytes = run(name, video, flag, folder / f"out.{suffix}")
                print(f"{minutes:g} min, {name}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
