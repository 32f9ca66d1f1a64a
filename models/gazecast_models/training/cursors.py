"""Priors to train with. Some viewers stand in for cursors, and only the others are the truth."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gazecast_models import prior
from gazecast_models.training.corpus import Corpus
from gazecast_models.training.views import View, chance, uniform

Crowds = tuple[int, ...]
"""How many viewers point: each is as likely."""


def render(
    xy: Tensor, weights: Tensor, size: tuple[int, int], sigma: float
) -> tuple[Tensor, Tensor]:
    """The model's `prior` and `viewers` for cursors [..., viewer, 2], some NaN or out of view."""
    weights = weights * ((xy >= 0) & (xy <= 1)).all(-1)
    rows, columns = (torch.arange(n, device=xy.device) for n in size)
    return prior.render(xy.nan_to_num(), weights, rows, columns, sigma), weights.sum(-1)


def _ranks(present: Tensor) -> Tensor:
    """A random order of each row's viewers, with the absent ones last."""
    return (uniform(0, 1, *present.shape, like=present) - present.float()).argsort(1).argsort(1)


def _crowd(most: Tensor, crowds: Crowds) -> Tensor:
    sizes = most.new_tensor(crowds)
    return sizes[torch.randint(len(sizes), most.shape, device=most.device)].minimum(most)


def on_stills(
    corpus: Corpus, stills: Tensor, view: View, crowds: Crowds
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns cursor samples, their weights, and the truth. Real mice are used where there are."""
    eyes, mice = corpus.fixations[stills], corpus.mice[stills]
    real = mice[:, :, 0, 0].isfinite().any(1)
    samples = torch.where(real[:, None, None, None], mice, eyes)
    seen = samples[..., 0].isfinite()
    present = seen.any(2)
    most = torch.where(real, present.sum(1), present.sum(1) // 2)
    pointing = (
        _ranks(present) < _crowd(most * corpus.tracked[corpus.source[stills]], crowds)[:, None]
    )
    weights = pointing[..., None] * seen / seen.sum(2, keepdim=True).clamp(min=1)
    truth = eyes.masked_fill((pointing & ~real[:, None])[..., None, None], torch.nan)
    return view.place(samples.flatten(1, 2)), weights.flatten(1), view.place(truth.flatten(1, 2))


@dataclass(frozen=True, slots=True)
class Audience:
    """The cursors of a batch of clips through one episode. Fields are [batch, viewer or 1, ...].

    before, after: who points until `change_at`, a share of the episode, and from then on.
    lag: frames by which a cursor trails the eye. age_s: how stale the server knows it to be.
    idle: who rests at `home`, or wanders from there by `waves` of speed and phase, and ignores
        the video.
    """

    before: Tensor
    after: Tensor
    change_at: Tensor
    lag: Tensor
    age_s: Tensor
    offset: Tensor
    idle: Tensor
    home: Tensor
    waves: Tensor

    @classmethod
    def random(cls, corpus: Corpus, frames: Tensor, crowds: Crowds) -> Self:
        """frames: [time, batch]."""
        present = corpus.gaze[frames - corpus.stills][..., 0].isfinite().any(0)
        batch, viewers = present.shape
        clips = corpus.source[frames[0]]
        most = present.sum(1, keepdim=True) // 2 * corpus.tracked[clips, None]
        ranks, crowd = _ranks(present), _crowd(most, crowds)
        later = torch.where(chance(0.15, batch, 1, like=most), _crowd(most, crowds), crowd)
        mouse = chance(0.5, batch, 1, like=most)
        lag_s = mouse * uniform(0, 0.5, batch, 1, like=most)
        lag_s = lag_s * uniform(0.7, 1.3, batch, viewers, like=most)
        sloppiness = mouse[..., None] * uniform(0, 0.03, batch, 1, 1, like=most)
        home = uniform(0, 1, batch, viewers, 2, like=most)
        at_edge = chance(0.3, batch, viewers, 1, like=most)
        waves = uniform(0, 6.3, batch, viewers, 2, 2, like=most)
        waves[..., 0] *= chance(0.5, batch, viewers, 1, like=most)
        return cls(
            before=ranks < crowd,
            after=ranks < later,
            change_at=uniform(0, 1, batch, 1, like=most),
            lag=(lag_s / corpus.frame_s[clips, None]).round().long(),
            age_s=lag_s * chance(0.5, batch, 1, like=most),
            offset=sloppiness * torch.randn_like(home),
            idle=uniform(0, 1, batch, viewers, like=most) < 0.04 + 0.3 / crowd.clamp(min=1) ** 2,
            home=torch.where(at_edge, 0.5 + (home - 0.5).sign() * (0.5 - 0.1 * home), home),
            waves=waves,
        )

    def at(
        self, corpus: Corpus, frames: Tensor, progress: Tensor, view: View
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Cursors, their weights and the truth, on frames [time, batch] this far in, [time]."""
        clips = corpus.source[frames]
        start, frame_s = corpus.first[clips][..., None], corpus.frame_s[clips][..., None]
        viewers = torch.arange(corpus.gaze.shape[1], device=frames.device)
        # A cursor does not blink: it stays at the viewer's last gaze.
        back = torch.arange(8, device=frames.device)[:, None, None, None]
        recent = (frames[..., None] - self.lag - back).maximum(start) - corpus.stills
        samples = corpus.gaze[recent, viewers]
        newest = samples[..., 0].isfinite().float().argmax(0)
        xy = samples.gather(0, newest[None, ..., None].expand(1, -1, -1, -1, 2))[0]
        xy = view.place(xy + self.offset)

        speed, phase = self.waves.unbind(-1)
        time_s = ((frames[..., None] - start) * frame_s)[..., None]
        wandering = 0.5 + 0.48 * (speed * time_s / 2 + phase).sin()
        xy = torch.where(self.idle[..., None], torch.where(speed > 0, wandering, self.home), xy)
        pointing = torch.where(progress[:, None, None] < self.change_at, self.before, self.after)
        weights = pointing * prior.fade(self.age_s + newest * frame_s)
        truth = corpus.gaze[frames - corpus.stills]
        truth = truth.masked_fill((self.before | self.after)[..., None], torch.nan)
        return xy, weights, view.place(truth)
