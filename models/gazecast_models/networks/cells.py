"""ConvLSTM cells that step by media time, not by frames."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MEMORY_S = 0.15


class ConvLstm(nn.Module):
    """A ConvLSTM whose forget gate is a rate of decay.

    What is forgotten makes room for what is written, so the cell stays within -1 to 1 however
    long a stream runs, and one step of 2 dt is close to two steps of dt.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.state_channels = 2 * hidden
        self.gates = nn.Conv2d(inputs + hidden, 4 * hidden, 3, padding=1)

    def cell(self, x: Tensor, h: Tensor, c: Tensor, ticks: Tensor) -> tuple[Tensor, Tensor]:
        gates = self.gates(torch.cat([x, h.to(x.dtype)], 1)).float()
        write, show, rate, candidate = gates.chunk(4, 1)
        keep = (F.softplus(rate) * -ticks).exp()
        fresh = write.sigmoid() * candidate.tanh()
        c = fresh + keep * (c - fresh)
        return show.sigmoid() * (2 * c).tanh(), c

    def forward(self, x: Tensor, elapsed_s: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """x: [time * batch, inputs, h, w]. Returns the outputs, likewise, and the next state."""
        h, c = state.chunk(2, 1)
        outputs = []
        frames = x.unflatten(0, elapsed_s.shape[:2]).unbind()
        for frame, ticks in zip(frames, (elapsed_s / MEMORY_S).unbind(), strict=True):
            h, c = self.cell(frame, h, c, ticks)
            outputs.append(h)
        return torch.cat(outputs).to(x.dtype), torch.cat([h, c], 1)


class AttentiveConvLstm(ConvLstm):
    """SAM's cell: several times a frame, attention over positions weights the input."""

    def __init__(self, inputs: int, hidden: int, iterations: int) -> None:
        super().__init__(inputs, hidden)
        self.iterations = iterations
        self.from_input = nn.Conv2d(inputs, hidden, 3, padding=1)
        self.from_hidden = nn.Conv2d(hidden, hidden, 3, padding=1, bias=False)
        self.score = nn.Conv2d(hidden, 1, 1, bias=False)

    def cell(self, x: Tensor, h: Tensor, c: Tensor, ticks: Tensor) -> tuple[Tensor, Tensor]:
        seen = self.from_input(x)
        for _ in range(self.iterations):
            scores = self.score((seen + self.from_hidden(h.to(x.dtype))).tanh()).float()
            # A softmax scaled to a mean of 1: its usual values are too small for half precision.
            weights = (scores - scores.amax((2, 3), keepdim=True)).exp()
            weights = weights / weights.mean((2, 3), keepdim=True)
            h, c = super().cell(x * weights.to(x.dtype), h, c, ticks / self.iterations)
        return h, c
