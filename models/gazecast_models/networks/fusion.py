"""The last word on the mouse prior: how far to trust the cursors against the network's own map."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gazecast_models.networks.cues import trace
from gazecast_models.networks.filters import blur

_TRAILS_S = (0.2, 1.0)
_PARTS = 7
_FACTS = 6


def _unit(maps: Tensor) -> Tensor:
    return maps / (maps.mean((-2, -1), keepdim=True) + 1e-6)


class Fusion(nn.Module):
    """Mixes the map with the cursors and their trails, cell by cell. With no viewers it is idle."""

    STATE_CHANNELS = 4 * len(_TRAILS_S)

    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.mix = Mix(hidden)

    def forward(
        self, maps: Tensor, prior: Tensor, viewers: Tensor, elapsed_s: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """maps, prior: [time, batch, 1, h, w]. viewers, elapsed_s: [time, batch, 1, 1, 1]."""
        shares = torch.cat([1 - (-elapsed_s / seconds).exp() for seconds in _TRAILS_S], 2)
        trails = trace(prior * viewers, shares, state.reshape(len(state), -1, *maps.shape[-2:]))
        seen = torch.cat([maps, prior, trails], 2).flatten(0, 1)
        facts = torch.cat([viewers, (elapsed_s > 10).float()], 2).flatten(0, 1)
        return self.mix(seen, facts), trails[-1].reshape(state.shape)


class Mix(nn.Module):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        last = nn.Conv2d(hidden, _PARTS, 1)
        nn.init.zeros_(last.weight)
        # Untrained, it passes the map through.
        last.bias = nn.Parameter(torch.tensor([2.0] + [-3.0] * (_PARTS - 1)))
        self.gates = nn.Sequential(nn.Conv2d(_PARTS + _FACTS, hidden, 1), nn.ReLU(), last)

    def forward(self, seen: Tensor, facts: Tensor) -> Tensor:
        """seen: the map, the prior and its trails. facts: the viewers, and 1 on a first frame."""
        seen = _unit(seen)
        own, recent = seen[:, :1], seen[:, 2:3]
        made = _unit(torch.cat([blur(recent, 0.06), recent * recent, recent * own], 1))
        parts = torch.cat([seen, made], 1)
        # How well the cursors agree with the map, and with each other.
        agreement = torch.cat([seen[:, 1:] * own, recent * recent], 1).mean((2, 3), keepdim=True)
        whole = torch.cat([facts, agreement], 1).expand(-1, -1, *own.shape[2:])
        logs = (torch.cat([parts, whole], 1) + 0.3).log()
        gates = self.gates(logs.to(self.gates.get_parameter("0.weight").dtype)).float()
        mixed = _unit((F.softplus(gates) * parts).sum(1, keepdim=True))
        blend = own + facts[:, :1].clamp(max=1) * (mixed - own)
        return (blend / blend.sum((2, 3), keepdim=True))[:, 0]
