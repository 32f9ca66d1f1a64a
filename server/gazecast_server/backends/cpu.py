"""The CPU backend: OpenVINO, one stream at a time on the thread that calls it.

Batches gain nothing on a CPU, and one thread a frame wastes no time on waiting for others. Each
lane loads the model for itself, since OpenVINO's own lanes hand every call to another thread.
"""

import io
import platform
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache as remembered
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gazecast_media.analysis.picture import Picture
from gazecast_models.manifest import Graph, Manifest, Shape
from gazecast_server.backends import cache
from gazecast_server.backends.base import BackendError, SlotState, Step
from gazecast_server.backends.graphs import INPUTS, OUTPUTS, is_large, row_sizes
from gazecast_server.backends.openvino_runtime import openvino


@remembered
def core() -> Any:
    return openvino.Core()


def describe() -> str:
    processor = core().get_property("CPU", "FULL_DEVICE_NAME").strip()
    return f"OpenVINO {openvino.__version__.partition('-')[0]} on {processor}"


def fast_precisions() -> list[str]:
    """What this processor has instructions for, fastest first."""
    capabilities = core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return ["f16"] * ("FP16" in capabilities) + ["f32"]
    # The int8 graphs have 7-bit weights, so their sums do not saturate even without VNNI.
    return ["int8"] + ["bf16"] * ("BF16" in capabilities) + ["f32"]


def settings(precision: str, threads: int = 1) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": "f32" if precision == "int8" else precision,
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        # Pinning would move the calling thread, and put every process on the same first cores.
        "ENABLE_CPU_PINNING": False,
    }


class _Request:
    """One graph with buffers of its own, which `rows` shows as arrays without the batch axis."""

    def __init__(self, compiled: Any, graph: Graph) -> None:
        request = compiled.create_infer_request()
        names = INPUTS[graph] + OUTPUTS[graph]
        self.rows = {name: request.get_tensor(name).data[0, ...] for name in names}
        for row in self.rows.values():
            row.fill(0)
        self.run = partial(request.infer, share_outputs=True)


class _Pool:
    """The idle copies of one graph at one shape. One more is loaded when all are in use."""

    def __init__(self, load: Callable[[], _Request]) -> None:
        self._load, self._loading = load, threading.Lock()
        self._idle: list[_Request] = []

    def stock(self, count: int) -> None:
        with self._loading:
            while len(self._idle) < count:
                self._idle.append(self._load())

    def take(self) -> _Request:
        while True:
            with suppress(IndexError):
                return self._idle.pop()
            self.stock(1)

    def give_back(self, request: _Request) -> None:
        self._idle.append(request)


class CpuBackend:
    """precision: the backbone's. The recurrent part always runs in f32, so state cannot drift."""

    max_batch = 1
    on_device = False

    def __init__(self, manifest: Manifest, threads: int, precision: str | None = None) -> None:
        possible = [p for p in fast_precisions() if p != "int8" or p in manifest.precisions["look"]]
        if precision not in (None, *possible):
            raise BackendError(
                f"{manifest.name} runs on this processor in {' or '.join(possible)}, "
                f"not in {precision!r}."
            )
        self.precision = precision or possible[0]
        self.description = f"{describe()}, {self.precision}"
        self._paths: dict[Graph, Path] = {
            "look": manifest.graph_path("look", "int8" if self.precision == "int8" else "f16"),
            "step": manifest.graph_path("step", "f16"),
        }
        self._hashes = {graph: cache.file_hash(path) for graph, path in self._paths.items()}
        self.lanes = 1 if is_large(manifest) else threads
        self._threads = threads // self.lanes
        self._pools = {
            (graph, shape): _Pool(partial(self._load, graph, shape))
            for graph in self._paths
            for shape in manifest.shapes
        }
        self._slots: dict[tuple[Shape, int], SlotState] = {}
        self._begun: set[Shape] = set()
        self._commonest = manifest.shapes[0]

    def prepare(self, shape: Shape) -> None:
        self._begun.add(shape)
        # A copy takes 0.1 s and 15 MB, so further ones are loaded when a load first needs them.
        copies = min(self.lanes, 2) if shape == self._commonest else 1
        for graph in self._paths:
            self._pools[graph, shape].stock(copies)

    def step(self, shape: Shape, steps: Sequence[Step]) -> NDArray[np.float32]:
        maps = np.empty((len(steps), *shape.map), np.float32)
        for step, density in zip(steps, maps, strict=True):
            self._advance(shape, step, density)
        return maps

    def look(
        self, shape: Shape, picture: Picture, prior: NDArray[np.float32] | None = None
    ) -> NDArray[np.float32]:
        if shape not in self._begun:
            self._begun.add(shape)
            threading.Thread(target=self._load_ahead, args=(shape,), name="gazecast-load").start()
        pool = self._pools["look", shape]
        rows = (request := pool.take()).rows
        rows["luma"][...] = picture.luma
        rows["chroma"][...] = picture.chroma
        rows["prior"][...] = 0 if prior is None else prior
        request.run()
        features: NDArray[np.float32] = rows["features"].copy()
        pool.give_back(request)
        return features

    def save(self, shape: Shape, slot: int) -> SlotState:
        held = self._slot(shape, slot)
        return SlotState(held.features.copy(), held.state.copy())

    def restore(self, shape: Shape, slot: int, saved: SlotState) -> None:
        self._slots[shape, slot] = SlotState(saved.features.copy(), saved.state.copy())

    def close(self) -> None:
        self._pools.clear()
        self._slots.clear()

    def _slot(self, shape: Shape, slot: int) -> SlotState:
        if (held := self._slots.get((shape, slot))) is None:
            held = self._slots[shape, slot] = SlotState.blank(shape)
        return held

    def _advance(self, shape: Shape, step: Step, density: NDArray[np.float32]) -> None:
        slot = self._slot(shape, step.slot)
        features = self.look(shape, step.picture, step.prior) if step.look else step.features
        if features is not None:
            slot.features[...] = features
        if step.look and step.features_out is not None:
            step.features_out[...] = features
        pool = self._pools["step", shape]
        rows = (request := pool.take()).rows
        rows["luma"][...] = step.picture.luma
        rows["features"][...] = slot.features
        rows["prior"][...] = 0 if step.prior is None else step.prior
        rows["viewers"][...] = step.viewers
        rows["dt_s"][...] = step.dt_s
        rows["state"][...] = slot.state if step.dt_s > 0 else 0
        request.run()
        slot.state[...], density[...] = rows["next_state"], rows["map"]
        pool.give_back(request)

    def _load_ahead(self, shape: Shape) -> None:
        """Each graph takes 0.1 s to load, so `step` loads on another core while `look` does."""
        with suppress(BackendError):  # The step that needs the graph will raise it again.
            self._pools["step", shape].stock(1)

    def _load(self, graph: Graph, shape: Shape) -> _Request:
        return _Request(self._compile(graph, shape), graph)

    def _compile(self, graph: Graph, shape: Shape) -> Any:
        precision = self.precision if graph == "look" else "f32"
        config = settings(precision, self._threads)
        if graph == "look":
            # Fusing its few elementwise operators gains nothing, and makes compiling far slower.
            config["SNIPPETS_MODE"] = "DISABLE"
        entry = cache.entry(
            self._hashes[graph],
            shape,
            config,
            openvino.__version__,
            describe(),
            fast_precisions(),
        )
        if blob := cache.read(entry):
            with suppress(RuntimeError):
                return core().import_model(io.BytesIO(blob), "CPU", config)
        try:
            model = core().read_model(self._paths[graph])
            model.reshape({name: [1, *row_sizes(shape)[name]] for name in INPUTS[graph]})
            compiled = core().compile_model(model, "CPU", config)
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1].rstrip(".")
            raise BackendError(
                f"OpenVINO cannot load {self._paths[graph]} ({cause}): export the model again."
            ) from error
        cache.write(entry, compiled.export_model().getvalue())
        return compiled
