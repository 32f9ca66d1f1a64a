"""The harness's figures as text and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gazecast_bench.harness import Result

HEADER = (
    "streams  frames/s    p50    p95    p99    max  first  skipped  fair  "
    "server  client  MB each  decode/wait/model/transport\n"
    "                     ---------------- ms --------------                 CPU ms a frame"
)


def row(result: Result) -> str:
    def cell(value: float | None, width: int, digits: int = 1) -> str:
        return f"{'-':>{width}}" if value is None else f"{value:{width}.{digits}f}"

    latencies: Any = result.latency_ms.values() if result.latency_ms else [None] * 4
    shares = "/".join(f"{share:.0%}" for share in (result.stage_shares or {}).values())
    return (
        f"{result.streams:7}{result.frames_per_s:10.1f}"
        + "".join(cell(value, 7) for value in (*latencies, result.first_map_ms))
        + f"{result.skipped:9.1%}{result.fair_share:6.2f}"
        + f"{cell(result.server_cpu_ms, 8, 2)}{result.client_cpu_ms:8.2f}"
        + f"{cell(result.mb_a_stream, 9)}  {shares}"
        + f"  with {result.viewers} viewers" * bool(result.viewers)
        + "  THE GENERATOR WAS LATE" * result.generator_is_bottleneck
    ).rstrip()


def draw(results: Sequence[Result], floor_ms: dict[str, float] | None, path: Path) -> None:
    from matplotlib.figure import Figure

    results = sorted((r for r in results if not r.viewers), key=lambda r: r.streams)
    counts, figure = [r.streams for r in results], Figure((9, 3.4), layout="constrained")
    paced = [r.latency_ms for r in results if r.latency_ms]
    panels: Any = figure.subplots(1, 1 + bool(paced), squeeze=False)[0]
    if paced:
        for name in paced[0]:
            panels[0].semilogy(counts, [each[name] for each in paced], ".-", label=name)
        if floor_ms:
            panels[0].axhline(floor_ms["p50"], color="grey", linestyle=":", label="the floor's p50")
        panels[0].set_ylabel("ms from when a frame was due")
    panels[-1].plot(counts, [r.frames_per_s for r in results], ".-", label="answered")
    panels[-1].plot(
        counts, [r.frames_per_s * (1 - r.skipped) for r in results], ".-", label="modelled"
    )
    panels[-1].set(ylabel="frames a second", ylim=(0, None))
    for axes in panels:
        axes.set_xlabel("streams")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
