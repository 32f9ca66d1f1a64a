"""TensorRT as an engine: NVIDIA's `tensorrt` 10 or later if it is installed, else TensorRT-RTX."""

import importlib
import importlib.util
from functools import cache as remembered
from typing import Any

import torch
from torch import Tensor

from gazecast_models.manifest import Graph, Manifest, Shape
from gazecast_server.backends import cache
from gazecast_server.backends.base import BackendError
from gazecast_server.backends.gpu import Work, largest_batch
from gazecast_server.backends.graphs import INPUTS, row_sizes

trt: Any = importlib.import_module(
    "tensorrt" if importlib.util.find_spec("tensorrt") else "tensorrt_rtx"
)
IS_RTX = trt.__name__ == "tensorrt_rtx"


class _Errors(trt.ILogger):  # type: ignore[misc]
    """TensorRT answers a failure with None, and gives the reason to its one logger."""

    def __init__(self) -> None:
        super().__init__()
        self.messages: list[str] = []

    def log(self, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.ERROR):
            self.messages = [*self.messages[:2], message]

    def check(self, result: Any, doing: str) -> Any:
        messages, self.messages = self.messages, []
        if result is None or result is False:
            cause = " ".join(" ".join(messages).split()).rstrip(".") or "it gave no reason"
            raise BackendError(f"TensorRT cannot {doing} ({cause}).")
        return result


@remembered
def _errors() -> _Errors:
    return _Errors()


def describe(device: torch.device) -> str:
    name = "TensorRT-RTX" if IS_RTX else "TensorRT"
    return f"{name} {trt.__version__} on {torch.cuda.get_device_name(device)}"


def build(manifest: Manifest, graph: Graph, shape: Shape, *, for_this_gpu: bool) -> bytes:
    """A serialised engine for one shape and any batch. TensorRT-RTX builds one with no GPU."""
    errors, path = _errors(), manifest.graph_path(graph, "f16")
    builder = trt.Builder(errors)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, errors)
    errors.check(parser.parse(path.read_bytes()), f"parse {path}")
    config, profile = builder.create_builder_config(), builder.create_optimization_profile()
    largest = largest_batch(manifest)
    for name in INPUTS[graph]:
        row = row_sizes(shape)[name]
        profile.set_shape(name, *((batch, *row) for batch in (1, largest // 4, largest)))
    config.add_optimization_profile(profile)
    # The motion cues subtract large sums of products, which need all of float32's digits.
    config.clear_flag(trt.BuilderFlag.TF32)
    if IS_RTX and for_this_gpu:
        config.num_compute_capabilities = 1
        chosen = config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
        errors.check(chosen, "build for this GPU")
    return bytes(errors.check(builder.build_serialized_network(network, config), f"build {path}"))


class TensorRtEngine:
    def __init__(self, manifest: Manifest, device: torch.device) -> None:
        self.device, self.description = device, f"{describe(device)}, f16"
        self._manifest = manifest
        self._runtime = trt.Runtime(_errors())
        self._loaded: dict[tuple[Graph, Shape], _Loaded] = {}

    def bind(self, graph: Graph, shape: Shape, tensors: dict[str, Tensor]) -> Work:
        if (graph, shape) not in self._loaded:
            model = cache.file_hash(self._manifest.graph_path(graph, "f16"))
            facts = model, shape, largest_batch(self._manifest), self.description
            if not (plan := cache.read(cache.entry(*facts))):
                plan = build(self._manifest, graph, shape, for_this_gpu=True)
                cache.write(cache.entry(*facts), plan)
            engine = _errors().check(self._runtime.deserialize_cuda_engine(plan), "load its engine")
            self._loaded[graph, shape] = _Loaded(engine, facts)
        return self._loaded[graph, shape].bind(graph, tensors)


class _Loaded:
    """One engine. Each batch size has a context of its own, and they share their scratch memory."""

    def __init__(self, engine: Any, facts: tuple[object, ...]) -> None:
        self._engine = engine
        self._scratch = torch.empty(engine.device_memory_size_v2, dtype=torch.uint8, device="cuda")
        self._options = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        self._kernels_file = cache.entry(*facts, "kernels")
        self._kernels: Any = None
        if IS_RTX:
            # TensorRT-RTX compiles kernels when it runs. Left to itself it would swap in faster
            # ones later, after the CUDA graph had been captured with the slow ones.
            config = engine.create_runtime_config()
            config.set_execution_context_allocation_strategy(self._options)
            eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            config.dynamic_shapes_kernel_specialization_strategy = eager
            self._kernels = config.create_runtime_cache()
            if saved := cache.read(self._kernels_file):
                self._kernels.deserialize(saved)
            config.set_runtime_cache(self._kernels)
            self._options = config

    def bind(self, graph: Graph, tensors: dict[str, Tensor]) -> Work:
        check = _errors().check
        context = check(self._engine.create_execution_context(self._options), "start its engine")
        context.set_device_memory(self._scratch.data_ptr(), len(self._scratch))
        for name, tensor in tensors.items():
            if name in INPUTS[graph]:
                check(context.set_input_shape(name, tuple(tensor.shape)), f"take {name}")
            check(context.set_tensor_address(name, tensor.data_ptr()), f"take {name}")

        def compute() -> None:
            check(context.execute_async_v3(torch.cuda.current_stream().cuda_stream), "run")

        compute()
        if self._kernels is not None:
            cache.write(self._kernels_file, bytes(self._kernels.serialize()))
        return compute
