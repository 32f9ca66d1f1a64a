"""The GPU runner. It owns the buffers and the CUDA graphs; an engine only computes.

State and features stay on the device, a row for each slot. A step copies its pictures into pinned
memory and replays graphs that upload them, gather the slots' rows, run the engine, scatter the
rows back and download the maps. On CPU tensors the same functions are simply called.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gazecast_models.manifest import Graph, Manifest, Shape
from gazecast_server.backends.base import BackendError, SlotState, Step
from gazecast_server.backends.graphs import INPUTS, OUTPUTS, is_large, row_sizes

BATCHES = (1, 4, 16, 64, 256)
"""A batch is padded to the next of these, so no size is ever new."""
_STAGED = ("luma", "chroma", "prior", "viewers", "dt_s", "slots", "look_slots", "map")
_TYPES = {"luma": torch.uint8, "chroma": torch.uint8, "slots": torch.long, "look_slots": torch.long}
_capturing = threading.Lock()
"""Starting a capture waits for the whole device, which would break another capture."""

Work = Callable[[], object]


class Engine(Protocol):
    description: str
    device: torch.device

    def bind(self, graph: Graph, shape: Shape, tensors: dict[str, Tensor]) -> Work:
        """A call that fills the graph's outputs from its inputs, on the current stream."""
        ...


def cuda_device() -> torch.device:
    if not torch.cuda.is_available():
        raise BackendError(f"torch {torch.__version__} cannot use this GPU or its driver.")
    return torch.device("cuda", torch.cuda.current_device())


def largest_batch(manifest: Manifest) -> int:
    return BATCHES[-2] if is_large(manifest) else BATCHES[-1]


class _Bank:
    """The slots, buffers and graphs of one input shape."""

    def __init__(
        self, shape: Shape, engine: Engine, slots: int, batches: Sequence[int], capture: bool
    ) -> None:
        device, sizes = engine.device, row_sizes(shape) | {"slots": (), "look_slots": ()}
        self.shape, self.engine, self.batches = shape, engine, batches
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.spare = slots
        """The row that pads a batch."""

        def zeros(name: str, rows: int, **where: Any) -> Tensor:
            return torch.zeros(rows, *sizes[name], dtype=_TYPES.get(name, torch.float32), **where)

        with self.on_stream():
            self.kept = {n: zeros(n, slots + 1, device=device) for n in ("features", "state")}
            self.batch = {name: zeros(name, batches[-1], device=device) for name in sizes}
            self.pinned = {n: zeros(n, batches[-1], pin_memory=bool(self.stream)) for n in _STAGED}
            self.host = {name: tensor.numpy() for name, tensor in self.pinned.items()}
            self.host["slots"][:] = self.host["look_slots"][:] = self.spare
            self._pool = torch.cuda.graph_pool_handle() if capture else None
            self.looks = {size: self._ready(self._look(size)) for size in reversed(batches)}
            self.steps = {size: self._ready(self._step(size)) for size in reversed(batches)}

    def on_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self.stream) if self.stream else nullcontext()

    def run(self, steps: Sequence[Step]) -> NDArray[np.float32]:
        host, count = self.host, len(steps)
        # Those that need the backbone come first, so that it runs on a smaller batch.
        order = sorted(range(count), key=lambda i: not steps[i].look)
        ordered = [steps[i] for i in order]
        looks = sum(step.look for step in steps)
        luma, chroma, priors = host["luma"], host["chroma"], host["prior"]
        priors[:count] = 0
        for row, step in enumerate(ordered):
            luma[row] = step.picture.luma
            if step.look:
                chroma[row] = step.picture.chroma
            if step.prior is not None:
                priors[row] = step.prior
        host["viewers"][:count] = [step.viewers for step in ordered]
        host["dt_s"][:count] = [step.dt_s for step in ordered]
        host["slots"][:count] = [step.slot for step in ordered]
        host["slots"][count:] = host["look_slots"][looks:] = self.spare
        host["look_slots"][:looks] = host["slots"][:looks]
        with self.on_stream():
            if looks:
                self.looks[next(size for size in self.batches if size >= looks)]()
            self.steps[next(size for size in self.batches if size >= count)]()
        if self.stream:
            self.stream.synchronize()
        maps = np.empty((count, *self.shape.map), np.float32)
        maps[order] = host["map"][:count]
        return maps

    def _parts(self, graph: Graph, size: int, slots: str) -> tuple[dict[str, Tensor], Work, Work]:
        """The first rows of the buffers, the call that uploads them, and the engine's call."""
        rows = {name: tensor[:size] for name, tensor in self.batch.items()}
        copies = [(rows[n], self.pinned[n][:size]) for n in (*INPUTS[graph], slots) if n in _STAGED]
        tensors = {name: rows[name] for name in INPUTS[graph] + OUTPUTS[graph]}

        def upload() -> None:
            for there, here in copies:
                there.copy_(here, non_blocking=True)

        return rows, upload, self.engine.bind(graph, self.shape, tensors)

    def _look(self, size: int) -> Work:
        rows, upload, compute = self._parts("look", size, "look_slots")

        def look() -> None:
            upload()
            compute()
            self.kept["features"].index_copy_(0, rows["look_slots"], rows["features"])

        return look

    def _step(self, size: int) -> Work:
        rows, upload, compute = self._parts("step", size, "slots")

        def step() -> None:
            upload()
            for name, kept in self.kept.items():
                torch.index_select(kept, 0, rows["slots"], out=rows[name])
            rows["state"].masked_fill_((rows["dt_s"] <= 0)[:, None, None, None], 0)
            compute()
            self.kept["state"].index_copy_(0, rows["slots"], rows["next_state"])
            self.pinned["map"][:size].copy_(rows["map"], non_blocking=True)

        return step

    def _ready(self, work: Work) -> Work:
        """Warm it up, since a first call allocates and compiles, and capture it."""
        work()
        if self._pool is None:
            return work
        work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self.stream, "thread_local"):
            work()
        # The graph holds only addresses, so what owns them must live as long.
        return lambda _owner=work: graph.replay()  # type: ignore[misc]


class Runner:
    """capture: use CUDA graphs. Without them it runs as eager torch code would."""

    lanes = 1
    on_device = True

    def __init__(
        self, manifest: Manifest, engine: Engine, slots: int, *, capture: bool = True
    ) -> None:
        self._engine, self._slots = engine, slots
        self._capture = capture and engine.device.type == "cuda"
        self.description = engine.description + ", CUDA graphs" * self._capture
        enough = next((size for size in BATCHES if size >= slots), BATCHES[-1])
        self.max_batch = min(enough, largest_batch(manifest))
        self._banks: dict[Shape, _Bank] = {}

    def prepare(self, shape: Shape) -> None:
        self._bank(shape)

    def step(self, shape: Shape, steps: Sequence[Step]) -> NDArray[np.float32]:
        return self._bank(shape).run(steps)

    def save(self, shape: Shape, slot: int) -> SlotState:
        bank = self._bank(shape)
        with bank.on_stream():
            return SlotState(
                **{n: kept[slot].cpu().numpy().copy() for n, kept in bank.kept.items()}
            )

    def restore(self, shape: Shape, slot: int, saved: SlotState) -> None:
        bank = self._bank(shape)
        with bank.on_stream():
            for name, kept in bank.kept.items():
                kept[slot].copy_(torch.tensor(getattr(saved, name)))

    def close(self) -> None:
        self._banks.clear()

    def _bank(self, shape: Shape) -> _Bank:
        if shape not in self._banks:
            with _capturing, torch.no_grad():
                if shape not in self._banks:
                    batches = [size for size in BATCHES if size <= self.max_batch]
                    bank = _Bank(shape, self._engine, self._slots, batches, self._capture)
                    self._banks[shape] = bank
        return self._banks[shape]
