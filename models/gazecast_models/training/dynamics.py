"""The second stage: the head learns motion, persistence, centre bias and trust in the prior."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gazecast_models.networks import Network
from gazecast_models.training import cursors, losses, views
from gazecast_models.training.corpus import Corpus
from gazecast_models.training.loop import Stage, mixed_precision
from gazecast_models.training.views import View

CHUNKS = 3
"""Updates in an episode. The state carries on between them, so it is trained when it is old."""
STRIDES = (0.5, 1, 1, 1, 1, 2, 2, 3)
"""Source frames to a step: from 60 down to 10 frames a second."""
STILLS_WEIGHT = 0.25
CROWDS = (0, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3, 3, 4, 5, 8, 12, 20)


class Dynamics(Stage):
    """Trains on runs of frames, and on stills as first frames. The encoder rests."""

    def __init__(
        self,
        network: Network,
        corpus: Corpus,
        clips: list[int],
        batch: int,
        frames: int,
        lr: float,
        nss: float,
    ) -> None:
        super().__init__()
        self.network, self.corpus = network, corpus
        self.batch, self.frames, self.lr, self.nss = batch, frames, lr, nss
        self.clips = corpus.first.new_tensor(clips)
        network.encoder.requires_grad_(False)
        self.stem = [p for name, p in network.named_parameters() if name.endswith("prior_weight")]

    def groups(self) -> list[dict[str, Any]]:
        named = self.network.named_parameters()
        head = [p for name, p in named if not name.startswith(("encoder", "fusion"))]
        return [{"params": head, "lr": self.lr}, {"params": self.stem, "lr": self.lr / 10}]

    def episode(self) -> Iterator[Tensor]:
        stills: Tensor | float = 0.0
        for maps, truth, counted in self.examples(CROWDS):
            loss = losses.against_gaze(maps, truth, counted, self.nss)
            if maps.ndim == 3:
                stills = STILLS_WEIGHT * loss
            else:
                yield loss + stills
                stills = 0.0

    def examples(self, crowds: cursors.Crowds) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Maps, their gaze, and which count: each run of frames, after any stills for it."""
        corpus, config, grid = self.corpus, self.network.config, views.pick_grid()
        self.network.encoder.eval()
        size = config.sizes[grid]
        shape = self.network.shape(*size)
        stride = STRIDES[int(torch.randint(len(STRIDES), ()))]
        look_every = min(self.frames, max(1, round(config.look_every_s * 30 / stride)))
        frames, view = self._runs(grid, stride)
        progress = torch.linspace(0, 1, len(frames), device=corpus.device)
        audience = cursors.Audience.random(corpus, frames, crowds)
        dt_s = corpus.frame_s[corpus.source[frames]] * stride
        dt_s[0] = 0
        state = dt_s.new_zeros(self.batch, *shape.state)

        for chunk in range(CHUNKS):
            now = slice(chunk * self.frames, (chunk + 1) * self.frames)
            xy, weights, truth = audience.at(corpus, frames[now], progress[now], view[now])
            prior, viewers = cursors.render(xy, weights, shape.map, config.prior_sigma)
            luma = view[now].luma(corpus, frames[now], size)
            looks = slice(None, None, look_every)
            chroma = view[now][looks].chroma(corpus, frames[now][looks], size)
            # Only the stem's prior weights need a gradient through the backbone, which is dear.
            for weight in self.stem:
                weight.requires_grad_(chunk == 1)
            if corpus.stills and config.temporal and chunk != 1:
                yield self._stills(crowds)
            features = self._look(*(x.flatten(0, 1) for x in (luma[looks], chroma, prior[looks])))
            features = features.unflatten(0, (-1, self.batch)).repeat_interleave(look_every, 0)
            maps, state = self.network(
                luma, features[: self.frames], prior, viewers, dt_s[now], state=state.detach()
            )
            yield maps, truth, corpus.settled(frames[now]) & (dt_s[now] > 0)

    def _look(self, luma: Tensor, chroma: Tensor, prior: Tensor) -> Tensor:
        with mixed_precision(luma.device):
            return self.network.look(luma, chroma, prior)

    def _runs(self, grid: int, stride: float) -> tuple[Tensor, View]:
        """Frames, [time, batch], and a view of them that sometimes pans."""
        corpus, count = self.corpus, CHUNKS * self.frames
        aspects = corpus.aspect[corpus.first[self.clips]]
        chosen = views.pick(torch.ones_like(aspects), aspects, grid, self.batch)
        clips = self.clips[chosen]
        length = corpus.length[clips]
        start = views.uniform(0, 1, self.batch, like=clips) * (length - count * stride).clamp(min=0)
        offsets = start + stride * torch.arange(count, device=corpus.device)[:, None]
        frames = corpus.first[clips] + offsets.long().minimum(length - 1)
        view = View.random(aspects[chosen], grid, zoom=(0.75, 1.0))
        elsewhere = 0.5 + (1 - view.size.abs()) * views.uniform(
            -0.5, 0.5, self.batch, 2, like=clips
        )
        towards = torch.where(views.chance(0.25, self.batch, 1, like=clips), elsewhere, view.centre)
        return frames, view.panned(torch.linspace(0, 1, count, device=corpus.device), towards)

    def _stills(self, crowds: cursors.Crowds) -> tuple[Tensor, Tensor, Tensor]:
        corpus, config, grid = self.corpus, self.network.config, views.pick_grid()
        size = config.sizes[grid]
        shape = self.network.shape(*size)
        aspects = corpus.aspect[: corpus.stills]
        # Sets with known viewers teach the prior too, and real mice teach it best.
        weights = 0.3 + corpus.tracked[corpus.source[: corpus.stills]]
        weights = weights + 1.5 * corpus.mice[:, 0, 0, 0].isfinite()
        stills = views.pick(weights, aspects, grid, 2 * self.batch)
        view = View.random(aspects[stills], grid, zoom=(0.85, 1.0))
        xy, weights, truth = cursors.on_stills(corpus, stills, view, crowds)
        prior, viewers = cursors.render(xy, weights, shape.map, config.prior_sigma)
        luma = view.luma(corpus, stills, size)
        features = self._look(luma, view.chroma(corpus, stills, size), prior)
        state = luma.new_zeros(len(stills), *shape.state)
        maps, _ = self.network.step(luma, features, prior, viewers, viewers * 0, state)
        return maps, truth, torch.ones_like(viewers, dtype=torch.bool)
