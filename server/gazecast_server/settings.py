"""All that an operator can set. Each field is a flag of `gazecast serve`, and a variable."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gazecast_media.errors import Error, InvalidInput, TooLarge
from gazecast_models.catalog import DEFAULT_MODEL


class ServerError(Error):
    """The server cannot start. The message is one sentence for the operator."""


def cores(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """Those that this process may use, within a container's CPU limit."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, then v1
        with suppress(OSError, ValueError):
            text = " ".join((cgroups / name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                return min(count or 1, -(-quota // period))
    return count or 1


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise ServerError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:50051.")
    return host, int(port)


def _about(default: Any, text: str, metavar: str = "N") -> Any:
    return field(default=default, metadata={"help": text, "metavar": metavar})


@dataclass(frozen=True, slots=True)
class Settings:
    listen: str = _about("127.0.0.1:50051", "where to serve gRPC", "HOST:PORT")
    metrics: str | None = _about(None, "where to serve Prometheus metrics", "HOST:PORT")
    health: str | None = _about(None, "a port for gRPC health alone, with no TLS", "HOST:PORT")
    model: tuple[str, ...] = _about((DEFAULT_MODEL,), "a model to load; repeatable", "NAME|PATH")
    backend: str = _about("auto", "auto, tensorrt, torch or cpu", "NAME")
    threads: int | None = _about(None, "that decode and run the model (default: one a core)")
    processes: int | None = _about(
        None, "that share the threads and the port (default: one for every 4 threads; 1 on a GPU)"
    )
    hardware_decoder: str | None = _about(None, "an FFmpeg device, such as cuda for NVDEC", "NAME")
    hardware_streams: int = _about(64, "that it takes at once; others are decoded in software")

    max_streams: int = _about(64, "slots; further streams are refused")
    max_load: float = _about(
        0.7, "the share of the threads' time that live streams may take; 0 for no limit", "SHARE"
    )
    max_live_megapixels: float | None = _about(None, "a second, over all live streams")
    max_pixels: int = _about(8192 * 8192, "in one picture")
    max_map_cells: int = _about(3840 * 2160, "in one map or prior")
    max_message_bytes: int = _about(128 << 20, "in one request")
    max_buffered_bytes: int = _about(
        64 << 20, "of a container with no frame, of waiting priors, or kept since a keyframe"
    )
    max_viewers: int = _about(2000, "on one stream at once")
    max_cursor_rate: int = _about(200_000, "samples a second that other parties add to one stream")
    max_waiting_cursors: int = _about(500_000, "samples ahead of their frames, on one stream")
    idle_timeout_s: float = _about(300.0, "with nothing sent, or answers left unread", "SECONDS")
    decode_timeout_s: float = _about(10.0, "after which a decoder counts as hung", "SECONDS")
    drain_s: float = _about(25.0, "that running streams get after SIGTERM", "SECONDS")
    move_after_s: float | None = _about(
        None, "after SIGTERM, hand streams to other servers (default: as the drain ends)", "SECONDS"
    )

    tls_cert: Path | None = _about(None, "the server's certificate chain", "PEM")
    tls_key: Path | None = _about(None, "its private key", "PEM")
    tls_client_ca: Path | None = _about(None, "demand client certificates signed by this", "PEM")
    token_file: Path | None = _about(
        None, "bearer tokens that clients may show, one a line", "FILE"
    )
    insecure: bool = _about(False, "listen beyond loopback without TLS and authentication")

    tokens: tuple[str, ...] = field(default=(), repr=False)
    """Further tokens. Never a flag, since other users can read a process's arguments."""

    @property
    def worker_threads(self) -> int:
        return self.threads or cores()

    def check_cells(self, width: int, height: int) -> None:
        """Of a map or a prior."""
        if not (width and height):
            raise InvalidInput("A map needs a width and a height.")
        if width * height > self.max_map_cells or max(width, height) > 8192:
            raise TooLarge(
                f"A map may have {self.max_map_cells:,} cells and a side of 8192, "
                f"so {width}x{height} is too large."
            )
