"""The mouse prior: one definition for training and serving, on NumPy arrays or torch tensors."""

import math
from typing import Any

import numpy as np

FRESH_S = 0.25
FADE_S = 0.5
GONE_S = 2.0
"""A cursor this old has faded to nearly nothing, and its viewer counts as having left."""


def fade(age_s: Any) -> Any:
    """A cursor's weight, from the media time between its sample and the frame."""
    return math.e ** (-(age_s - FRESH_S).clip(0, None) / FADE_S) * (age_s < GONE_S)


def render(xy: Any, weights: Any, rows: Any, columns: Any, sigma: float) -> Any:
    """The weighted mean of unit-peak Gaussians at the cursors.

    xy: [..., viewer, 2], finite fractions of the picture. weights: [..., viewer]; their sum is
    the model's `viewers` input. rows, columns: `arange` of the map's height and width.
    sigma: a fraction of the long side. Returns [..., height, width], zeros with no viewers.
    """
    height, width = len(rows), len(columns)
    spread = 2 * (sigma * max(height, width)) ** 2
    exp = np.exp if isinstance(xy, np.ndarray) else lambda tensor: tensor.exp()
    # The floor keeps far cells from being denormal numbers, which CPUs multiply very slowly.
    down, across = (
        exp(((cells + 0.5 - xy[..., axis, None] * len(cells)) ** 2 / -spread).clip(-20, None))
        for cells, axis in ((rows, 1), (columns, 0))
    )
    shares = weights / weights.sum(-1)[..., None].clip(1e-6, None)
    return (down * shares[..., None]).swapaxes(-1, -2) @ across


def from_map(density: Any, sigma: float) -> Any:
    """Scale a ready-made prior, [..., height, width], to the mass that `render` gives."""
    mass = 2 * math.pi * (sigma * max(density.shape[-2:])) ** 2
    scaled = density * mass / density.sum((-2, -1))[..., None, None].clip(1e-12, None)
    return scaled.clip(0, 1)
