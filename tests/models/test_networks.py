from dataclasses import replace

import pytest
import torch

from gazecast_models.configs import CONFIGS
from gazecast_models.networks import Network
from gazecast_models.networks.cells import ConvLstm
from gazecast_models.networks.stems import FullSizeStem, HalfSizeStem


def network(name, **changes):
    torch.manual_seed(0)
    built = Network(replace(CONFIGS[name], **changes)).eval().requires_grad_(False)
    torch.nn.init.normal_(built.readout[2].weight)
    return built


def frames(built, count):
    shape = built.shape(64, 96)
    luma = torch.rand(count, 2, 64, 96) * 255
    features, prior = torch.randn(count, 2, *shape.features), torch.rand(count, 2, *shape.map)
    dt_s = torch.rand(count, 2) / 10
    dt_s[0] = 0
    return [luma, features, prior, torch.rand(count, 2) * 5, dt_s], torch.zeros(2, *shape.state)


@pytest.mark.parametrize("name", ["sam-lite", "aclnet-lite"])
def test_streamed_equals_whole(name):
    built = network(name)
    inputs, state = frames(built, 6)
    whole, final = built(*inputs, state=state)
    for index, expected in enumerate(whole):
        maps, state = built.step(*(x[index] for x in inputs), state)
        torch.testing.assert_close(maps, expected, rtol=1e-3, atol=1e-7)
    torch.testing.assert_close(state, final, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("temporal", [True, False])
def test_only_the_temporal_model_remembers(temporal):
    built = network("sam-lite", temporal=temporal)
    inputs, state = frames(built, 3)
    before = built(*inputs, state=state)[0][-1]
    inputs[1][1] += 1
    assert torch.allclose(built(*inputs, state=state)[0][-1], before, rtol=1e-3) != temporal


def test_a_cell_stays_bounded_however_it_is_driven():
    torch.manual_seed(0)
    cell = ConvLstm(4, 4).requires_grad_(False)
    _, state = cell(
        100 * torch.ones(500, 4, 3, 3), torch.full((500, 1, 1, 1, 1), 0.03), torch.zeros(1, 8, 3, 3)
    )
    assert state.abs().max() <= 1


def test_the_half_size_stem_is_the_pretrained_convolution():
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(3, 8, 3, 2, 1, bias=False)
    inputs = torch.randn(1, 1, 32, 48), torch.randn(1, 2, 16, 24), torch.rand(1, 1, 4, 6)
    half, full = (stem(conv)(*inputs)[..., 1:, 1:] for stem in (HalfSizeStem, FullSizeStem))
    torch.testing.assert_close(half, full, rtol=1e-4, atol=1e-4)


def test_the_fusion_changes_a_map_only_where_there_are_viewers():
    fused, plain = network("sam-lite"), network("sam-lite", fusion=0)
    plain.load_state_dict(fused.state_dict(), strict=False)
    inputs, state = frames(fused, 4)
    inputs[3][:, 0] = 0
    ours, theirs = fused(*inputs, state=state)[0], plain(*inputs, state=state[:, :-8])[0]
    torch.testing.assert_close(ours[:, 0], theirs[:, 0])
    assert not torch.allclose(ours[:, 1], theirs[:, 1])
