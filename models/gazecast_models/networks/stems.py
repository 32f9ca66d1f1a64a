"""A pretrained RGB network's first convolution, made to take YUV 4:2:0 and the prior.

All take luma [batch, 1, H, W] and chroma [batch, 2, H/2, W/2], from -1 to 1, and the prior
[batch, 1, h, w]. The prior's weights start at zero, and are a parameter apart so that they can
learn while the rest of the backbone rests.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ToRgb(nn.Conv2d):
    """Limited-range BT.709 to ImageNet's normalised RGB."""

    def __init__(self) -> None:
        super().__init__(3, 3, 1)
        matrix = torch.tensor([[1, 0, 1.5748], [1, -0.1873, -0.4681], [1, 1.8556, 0]])
        matrix = matrix * 128 / torch.tensor([219, 224, 224])
        mean, deviation = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])
        self.weight = nn.Parameter((matrix / deviation[:, None])[..., None, None])
        self.bias: Tensor = nn.Parameter(((128 - 16) / 219 - mean) / deviation)
        self.requires_grad_(False)

    def convert(self, luma: Tensor, chroma: Tensor) -> Tensor:
        return self.forward(torch.cat([luma, F.interpolate(chroma, scale_factor=2)], 1))


class FullSizeStem(nn.Module):
    """The convolution as published, with the prior as a fourth channel."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.rgb, self.conv = ToRgb(), conv
        self.prior_weight = nn.Parameter(torch.zeros_like(conv.weight[:, :1]))

    def forward(self, luma: Tensor, chroma: Tensor, prior: Tensor) -> Tensor:
        x = torch.cat([self.rgb.convert(luma, chroma), F.interpolate(prior, luma.shape[-2:])], 1)
        weight = torch.cat([self.conv.weight, self.prior_weight], 1)
        return F.conv2d(x, weight, self.conv.bias, self.conv.stride, self.conv.padding)


class HalfSizeStem(nn.Module):
    """A 3x3 convolution of stride 2 as a 2x2 one on the chroma's grid, with the colours folded in.

    No full-size picture is ever made, which would take a CPU a third of an int8 backbone's time.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        rgb, pretrained = ToRgb(), conv.weight.detach()
        yuv = torch.einsum("ockl,cd->odkl", pretrained, rgb.weight[:, :, 0, 0])
        # [output, plane, block's row, pixel's row in it, block's column, pixel's column in it]
        blocks = F.pad(yuv, (1, 0, 1, 0)).reshape(-1, 3, 2, 2, 2, 2)
        luma = blocks[:, 0].permute(0, 2, 4, 1, 3).flatten(1, 2)
        self.weight = nn.Parameter(torch.cat([luma, blocks[:, 1:].sum((3, 5))], 1))
        self.bias = nn.Parameter(pretrained.sum((2, 3)) @ rgb.bias)
        self.prior_weight = nn.Parameter(torch.zeros_like(self.weight[:, :1]))

    def forward(self, luma: Tensor, chroma: Tensor, prior: Tensor) -> Tensor:
        x = torch.cat([F.pixel_unshuffle(luma, 2), chroma, F.interpolate(prior, scale_factor=4)], 1)
        weight = torch.cat([self.weight, self.prior_weight], 1)
        return F.conv2d(F.pad(x, (1, 0, 1, 0)), weight, self.bias)
