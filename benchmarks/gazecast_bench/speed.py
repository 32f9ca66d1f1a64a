"""CPU time a frame from file to maps, beside UNISAL, on one thread each and in one run.

gazecast's time is that of the whole process: the SDK, gRPC both ways, and the server.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

import gazecast
from gazecast_bench import peer
from gazecast_media.decoder import Decoder
from gazecast_media.shrink import Shrinker, fitting
from gazecast_media.source import Source
from gazecast_models.catalog import DEFAULT_MODEL
from gazecast_server.backends.base import Step
from gazecast_server.models import Model
from gazecast_server.server import local_server
from gazecast_server.settings import Settings

PEER_FRAMES = 120
"""UNISAL gets only the start of each clip, since its time hardly depends on the picture."""


def steps(model: Model, video: Path) -> Iterator[tuple[Any, Step]]:
    """Decoding and shrinking, with no server and no search for cuts or bars."""
    manifest, shrinker, last_s, looked_s = model.manifest, Shrinker(), 0.0, -1.0
    with Source(video) as source:
        decoder = Decoder(source.coding, source.presentation)
        for frame in chain.from_iterable(map(decoder.decode, source.packets())):
            assert frame.video
            shape = manifest.shapes[fitting(manifest.sizes, frame.geometry.aspect)]
            picture = shrinker.shrink(
                frame.video, frame.geometry.orientation, shape.width, shape.height
            )
            look = frame.time_s - looked_s >= manifest.look_every_s
            yield shape, Step(0, picture, frame.time_s - last_s, look)
            last_s, looked_s = frame.time_s, frame.time_s if look else looked_s


def cpu_ms(frames: Callable[[], Iterable[object]]) -> float:
    start_s = time.process_time()
    count = sum(1 for _ in frames())
    return 1e3 * (time.process_time() - start_s) / count


def measure(
    client: gazecast.Client, model: Model, peers: list[peer.Network], video: Path
) -> dict[str, float]:
    published, tuned = peers
    held, rgb = list(islice(steps(model, video), 120)), list(islice(peer.pictures(video), 60))
    runs: dict[str, Callable[[], Iterable[object]]] = {
        "gazecast": lambda: client.predict(video),
        "floor": lambda: (model.backend.step(shape, [step]) for shape, step in steps(model, video)),
        "tuned UNISAL": lambda: islice(peer.maps(tuned, video), PEER_FRAMES),
        "published UNISAL": lambda: islice(peer.maps(published, video), PEER_FRAMES),
        "our model alone": lambda: (model.backend.step(shape, [step]) for shape, step in held),
        "tuned UNISAL alone": lambda: map(tuned, rgb),
    }
    for run in runs.values():
        next(iter(run()))
    return {name: cpu_ms(run) for name, run in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+", metavar="VIDEO")
    parser.add_argument("--height", type=int, help="use only the videos that are this high")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    args = parser.parse_args()
    peers, rows = [peer.published(), peer.tuned()], {}
    with (
        local_server(Settings(model=(args.model,), backend="cpu", threads=1)) as server,
        gazecast.Client(server.address, token=server.token) as client,
    ):
        (model,) = server.models.values()
        print(f"{model.backend.description}; tuned UNISAL in {peer.tuned_precision()}. CPU ms:")
        for video in args.videos:
            with Source(video) as source:
                if args.height and next(source.decode()).geometry.display_size[1] != args.height:
                    continue
            rows[video.stem] = row = measure(client, model, peers, video)
            print(video.stem, *(f"{name} {ms:.2f}" for name, ms in row.items()), sep=" | ")
    if not rows:
        parser.error("none of the videos has that height")
    mean = {name: np.mean([each[name] for each in rows.values()]) for name in row}
    print("mean", *(f"{name} {ms:.2f}" for name, ms in mean.items()), sep=" | ")
    for slow, fast in (
        ("published UNISAL", "gazecast"),
        ("tuned UNISAL", "gazecast"),
        ("gazecast", "floor"),
        ("tuned UNISAL alone", "our model alone"),
    ):
        print(f"{slow} / {fast}: {mean[slow] / mean[fast]:.2f}")


if __name__ == "__main__":
    main()
