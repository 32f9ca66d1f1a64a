"""The GPU runner, on CPU tensors."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from experiments import gpu_check
from gazecast import Client
from gazecast_server.backends import cpu, gpu, self_check
from gazecast_server.backends.base import BackendError, Step
from gazecast_server.backends.self_check import scene
from gazecast_server.backends.torch_engine import TorchEngine
from gazecast_server.server import local_server
from gazecast_server.settings import Settings
from videos import assert_same


@pytest.fixture(scope="module")
def engine(manifest):
    return TorchEngine(manifest, torch.device("cpu"))


@pytest.fixture
def runner(manifest, engine):
    return gpu.Runner(manifest, engine, 6)


def test_it_serves_what_the_cpu_backend_does(clip, monkeypatch, cpu_as_gpu):
    monkeypatch.setenv("GAZECAST_CPU_PRECISION", "f32")
    monkeypatch.setattr(self_check, "verify", lambda *_: 1)

    def served(backend):
        with (
            local_server(Settings(backend=backend)) as server,
            Client(server.address, token=server.token) as client,
        ):
            return list(client.predict(clip))

    assert_same(served("torch"), served("cpu"))


def test_batched_equals_alone_also_when_two_calls_overlap(manifest, runner):
    shape, alone = manifest.shapes[0], cpu.CpuBackend(manifest, 1, "f32")
    random, started = np.random.default_rng(0), set()
    for frame in range(6):
        steps = []
        for slot in random.permutation(6)[: random.integers(2, 7)].tolist():
            first = slot not in started or random.random() < 0.1
            started.add(slot)
            look = first or random.random() < 0.4
            steps.append(Step(slot, scene(shape, slot, frame), 0.04 * (not first), look))
        split = random.integers(1, len(steps))
        with ThreadPoolExecutor(runner.lanes) as pool:
            halves = pool.map(runner.step, [shape] * 2, [steps[:split], steps[split:]])
        assert_same(np.concatenate(list(halves)), alone.step(shape, steps))


def test_a_step_gets_its_own_features_back(manifest, runner):
    shape, alone = manifest.shapes[0], cpu.CpuBackend(manifest, 1, "f32")
    steps = [Step(slot, scene(shape, slot, 0), 0.0, slot > 0) for slot in range(3)]
    ours, theirs = np.zeros((2, *shape.features), np.float32)
    for backend, out in ((runner, ours), (alone, theirs)):
        backend.step(shape, [*steps[:2], replace(steps[2], features_out=out)])
    assert (theirs == alone.look(shape, steps[2].picture)).all()
    np.testing.assert_allclose(ours, theirs, atol=0.1)


def test_a_first_step_clears_whatever_the_slot_held(manifest, runner):
    shape = manifest.shapes[0]
    first = Step(0, scene(shape, 0, 0), 0.0, True)
    spoilt = Step(0, first.picture, 0.1, True, np.full(shape.map, np.nan, np.float32), 1.0)
    for backend in (runner, cpu.CpuBackend(manifest, 1)):
        before, _, after = (backend.step(shape, [step]) for step in (first, spoilt, first))
        assert (after == before).all()


def test_a_slot_moves_between_the_cpu_backend_and_the_runner(manifest, runner):
    shape, backends = manifest.shapes[0], [cpu.CpuBackend(manifest, 1, "f32"), runner]
    for frame in range(3):
        here, there = backends[frame % 2], backends[1 - frame % 2]
        here.step(shape, [Step(1, scene(shape, 0, frame), 0.04 * bool(frame), True)])
        there.restore(shape, 1, here.save(shape, 1))
        step = Step(1, scene(shape, 0, frame + 1), 0.04, False)
        assert_same(there.step(shape, [step]), here.step(shape, [step]))


def test_the_self_check_finds_a_fault_in_one_batch_size_of_one_shape(manifest, engine):
    class MixesRowsUp:
        description, device = "A bad engine", engine.device

        def bind(self, graph, shape, tensors):
            compute = engine.bind(graph, shape, tensors)
            if graph == "look" or shape != manifest.shapes[1]:
                return compute
            return lambda: (compute(), tensors["map"].copy_(tensors["map"].flip(0)))

    with pytest.raises(BackendError, match="wrong maps at 288x224 in a batch of 2"):
        self_check.verify(gpu.Runner(manifest, MixesRowsUp(), 2), manifest)


@pytest.mark.parametrize(
    ("slots", "sizes"), [(1, [1]), (5, [1, 4, 8]), (64, [1, 4, 16, 64]), (999, [1, 4, 16, 64, 256])]
)
def test_the_largest_batch_follows_the_number_of_streams(manifest, slots, sizes):
    assert gpu.batch_sizes(manifest, slots) == sizes


@pytest.mark.parametrize(("backends", "status"), [("tensorrt torch", 1), ("torch", 0)])
def test_gpu_check_fails_without_tensorrt_unless_asked_for_torch_alone(
    one_shape, cpu_as_gpu, monkeypatch, tmp_path, backends, status
):
    monkeypatch.setattr(gpu_check, "find_model", lambda *_: one_shape)
    flags = f"--backends {backends} --streams 1 --seconds 0 --no-server"
    assert gpu_check.main([*flags.split(), "-o", str(tmp_path / "report.txt")]) == status
    report = (tmp_path / "report.txt").read_text()
    assert ("FAILED: TensorRT was not checked" in report) == bool(status)
    assert "correlation 1.0000" in report


@pytest.mark.long
def test_gpu_checks_run_of_the_whole_server_works(clip):
    lines = list(gpu_check.check_server("sam-lite", "cpu", clip, streams=2, seconds=1))
    assert "45 frames" in lines[0] and "viewers" in lines[1]
