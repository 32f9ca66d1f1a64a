"""A whole network: the two steps that `gazecast_models.manifest` describes, and a clip at once."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gazecast_models.configs import NetworkConfig
from gazecast_models.manifest import Shape
from gazecast_models.networks.cues import Cues
from gazecast_models.networks.encoder import Encoder
from gazecast_models.networks.filters import density
from gazecast_models.networks.fusion import Fusion
from gazecast_models.networks.heads import AclHead, SamHead

FOREVER_S = 100.0
MAP_SIGMA = 0.02


class Network(nn.Module):
    """An encoder for appearance, and a small recurrent head that corrects its static map.

    After `.half()` the convolutions run in half precision. Inputs, outputs, state and all that
    sums over positions or over time stay float32.
    """

    def __init__(self, config: NetworkConfig, *, pretrained: bool = False) -> None:
        super().__init__()
        self.config = config
        self.encoder = Encoder(config, pretrained)
        if config.features:
            self.select = nn.Sequential(
                nn.Dropout2d(0.2), nn.Conv2d(config.neck, config.features, 1)
            )
        self.cues = Cues(config.cell_px)
        self.head = SamHead(config) if config.head == "sam" else AclHead(config)
        self.context = nn.Conv2d(self.head.outputs, 12, 1)
        output = nn.Conv2d(32, 1, 1, bias=False)
        nn.init.zeros_(output.weight)
        self.readout = nn.Sequential(nn.Conv2d(Cues.CHANNELS + 12, 32, 1), nn.ReLU(), output)
        self._fusion_state = Cues.STATE_CHANNELS + self.head.state_channels
        if config.fusion:
            self.fusion = Fusion(config.fusion)

    def shape(self, height: int, width: int) -> Shape:
        rows, columns = height // self.config.cell_px, width // self.config.cell_px
        return Shape(
            height,
            width,
            features=(self.config.features + 4, rows, columns),
            state=(
                self._fusion_state + Fusion.STATE_CHANNELS * bool(self.config.fusion),
                rows,
                columns,
            ),
            map=(2 * rows, 2 * columns),
        )

    def look(self, luma: Tensor, chroma: Tensor, prior: Tensor) -> Tensor:
        """Features for the head. Their last four channels hold the log of the static map."""
        x, static = self.encoder(luma, chroma, prior)
        log_static = (static / static.mean((1, 2), keepdim=True) + 0.02).log()
        batch, _, rows, columns = x.shape
        packed = log_static.reshape(batch, 4, rows, columns)
        return torch.cat([self.select(x).float(), packed], 1) if self.config.features else packed

    def step(
        self,
        luma: Tensor,
        features: Tensor,
        prior: Tensor,
        viewers: Tensor,
        dt_s: Tensor,
        state: Tensor,
    ) -> tuple[Tensor, Tensor]:
        frame = (x[None] for x in (luma.float(), features, prior, viewers, dt_s))
        maps, state = self.forward(*frame, state=state)
        return maps[0], state

    def forward(
        self,
        luma: Tensor,
        features: Tensor,
        prior: Tensor,
        viewers: Tensor,
        dt_s: Tensor,
        *,
        state: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """`step` over many frames: all but the state have a time axis before the batch.

        A first frame has no past and no motion, and is trained to give a still picture's map.
        """
        times, batch = len(luma), len(state)
        if not self.config.temporal:
            inputs = (luma, features, prior, viewers, dt_s * 0)
            blank = (state * 0).repeat(times, 1, 1, 1)
            maps, _ = self._run(*(x.flatten(0, 1)[None] for x in inputs), state=blank)
            return maps[0].unflatten(0, (times, batch)), state * 0
        return self._run(luma, features, prior, viewers, dt_s, state=state)

    def _run(
        self,
        luma: Tensor,
        features: Tensor,
        prior: Tensor,
        viewers: Tensor,
        dt_s: Tensor,
        *,
        state: Tensor,
    ) -> tuple[Tensor, Tensor]:
        times, (batch, _, rows, columns) = len(luma), state.shape
        dt_s = dt_s[..., None, None, None]
        first = (dt_s <= 0).float()
        elapsed_s = dt_s + first * FOREVER_S
        static = features[:, :, -4:].reshape(times, batch, 1, 2 * rows, 2 * columns)
        cues, cue_state = self.cues(
            luma[:, :, None],
            static,
            prior[:, :, None],
            viewers[..., None, None, None],
            elapsed_s,
            first,
            state[:, : Cues.STATE_CHANNELS],
        )
        dtype = self.context.weight.dtype
        cues = cues.flatten(0, 1).to(dtype)
        x, head_state = self.head(
            features[:, :, :-4].flatten(0, 1).to(dtype),
            F.avg_pool2d(cues, 2),
            elapsed_s,
            state[:, Cues.STATE_CHANNELS : self._fusion_state],
        )
        context = F.interpolate(self.context(x), scale_factor=2, mode="bilinear")
        logits = static.flatten(0, 1) + self.readout(torch.cat([cues, context], 1)).float()
        maps = density(logits[:, 0], MAP_SIGMA)
        states = [cue_state, head_state]
        if self.config.fusion:
            maps, trails = self.fusion(
                maps.unflatten(0, (times, batch))[:, :, None],
                prior[:, :, None],
                viewers[..., None, None, None],
                elapsed_s,
                state[:, self._fusion_state :],
            )
            states.append(trails)
        return maps.unflatten(0, (times, batch)), torch.cat(states, 1)
