"""What a network takes from one picture alone: features, and a static saliency map."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gazecast_models.configs import NetworkConfig
from gazecast_models.networks import backbones
from gazecast_models.networks.filters import density

STATIC_SIGMA = 0.03


def _pointwise(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


class _Context(nn.Module):
    """A residual block that shows each cell its surroundings, since saliency is a contest."""

    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.near = nn.Sequential(
            nn.Conv2d(channels, channels, 5, 1, 2 * dilation, dilation, channels, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(),
            _pointwise(channels, channels),
        )
        self.whole = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.near(x) + self.whole(x.mean((2, 3), keepdim=True)))


class Encoder(nn.Module):
    """A backbone, and a neck that brings its levels to one grid of cells."""

    def __init__(self, config: NetworkConfig, pretrained: bool) -> None:
        super().__init__()
        self.backbone = backbones.build(config, pretrained)
        self.backbone.requires_grad_(not config.frozen_backbone)
        self.colour = nn.Conv2d(3, 3, 1).requires_grad_(False)
        self.colour.weight.data, self.colour.bias = _yuv_to_normalised_rgb()
        self.lateral = nn.ModuleList(_pointwise(c, config.neck) for c in self.backbone.channels)
        self.neck = nn.Sequential(*(_Context(config.neck, dilation) for dilation in (1, 2, 1)))
        self.static = nn.Conv2d(config.neck, 4, 1)

    def levels(self, yuv: Tensor, prior: Tensor) -> list[Tensor]:
        """yuv: [batch, 3, H, W], 0 to 255. prior: [batch, map height, map width]."""
        centred = ((yuv - 128) / 128).to(self.colour.weight.dtype)
        return list(self.backbone(self.colour(centred), prior))

    def join(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Returns [batch, neck, h, w], and the logits of the static map, [batch, 2h, 2w]."""
        x, *coarser = (lateral(level) for lateral, level in zip(self.lateral, levels, strict=True))
        for level in coarser:
            x = x + F.interpolate(level, scale_factor=2, mode="bilinear")
        x = self.neck(F.relu(x))
        return x, F.pixel_shuffle(self.static(x), 2)[:, 0].float()

    def forward(self, yuv: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the neck's features and the static map, a density with no centre bias."""
        x, logits = self.join(self.levels(yuv, prior))
        with torch.autocast(x.device.type, enabled=False):
            return x, density(logits, STATIC_SIGMA)


def _yuv_to_normalised_rgb() -> tuple[Tensor, nn.Parameter]:
    """Limited-range BT.709, centred on 128 and divided by 128, to ImageNet's normalised RGB."""
    matrix = torch.tensor([[1, 0, 1.5748], [1, -0.1873, -0.4681], [1, 1.8556, 0]])
    matrix = matrix * 128 / torch.tensor([219, 224, 224])
    mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
    bias = ((128 - 16) / 219 - mean) / deviation
    return (matrix / deviation[:, None])[..., None, None], nn.Parameter(bias, requires_grad=False)
