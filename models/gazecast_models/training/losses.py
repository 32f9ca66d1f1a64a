"""The loss: the measures by which maps are scored."""

from torch import Tensor

from gazecast_models.scoring import grid, metrics
from gazecast_models.scoring.rules import MIN_VIEWERS

NSS_WEIGHT = 0.05


def against_map(maps: Tensor, truth: Tensor) -> Tensor:
    """[..., h, w] to [...]."""
    return (
        0.5 * metrics.kld(maps, truth)
        + 2 * (1 - metrics.cc(maps, truth))
        + (1 - metrics.sim(maps, truth))
    )


def against_gaze(
    maps: Tensor, xy: Tensor, counted: Tensor | float = 1.0, nss: float = NSS_WEIGHT
) -> Tensor:
    """The mean over maps [..., h, w], each weighted by the share of its gaze that is in view."""
    size = (2 * maps.shape[-2], 2 * maps.shape[-1])
    counts = grid.count(xy, size)
    in_view = counts.sum((-2, -1))
    weights = counted * (in_view >= MIN_VIEWERS) * in_view / (xy[..., 0].isfinite().sum(-1) + 1e-3)
    maps = grid.resize(maps, size)
    losses = against_map(maps, grid.blur(counts)) - nss * metrics.nss(maps, counts)
    return (losses * weights).sum() / weights.sum().clamp(min=1e-3)
