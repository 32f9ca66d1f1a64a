"""Fixed operations on maps. Their constants come from the map's size, so engines fold them."""

import torch
from torch import Tensor


def centres(count: int, device: torch.device) -> Tensor:
    """The middle of each of `count` cells, as fractions of their row."""
    return (torch.arange(count, device=device, dtype=torch.float32) + 0.5) / count


def _gaussian_weights(count: int, sigma_cells: Tensor) -> Tensor:
    cells = torch.arange(count, device=sigma_cells.device, dtype=torch.float32)
    distance = (cells[:, None] - cells[None, :]) / sigma_cells
    # The floor keeps far weights from being denormal numbers, which CPUs multiply very slowly.
    weights = (-0.5 * distance * distance).clamp(min=-20).exp()
    return weights / weights.sum(1, keepdim=True)


def blur(maps: Tensor, sigma: float) -> Tensor:
    """Gaussian mean of float32 [..., h, w]. Sigma is a fraction of the mean of the two sides."""
    height, width = maps.shape[-2:]
    cells = maps.new_full((), sigma / 2) * (height + width)
    return _gaussian_weights(height, cells) @ maps @ _gaussian_weights(width, cells).T


def density(logits: Tensor, sigma: float) -> Tensor:
    """Logits [batch, h, w] to a blurred distribution over positions, as gaze maps are made."""
    spread = blur(logits.float().flatten(1).softmax(1).view_as(logits), sigma)
    return spread / spread.sum((1, 2), keepdim=True)
