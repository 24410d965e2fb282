"""A fixed, increasing map that brings each column into a bounded range."""

import torch
from torch import Tensor, nn

_KNOTS = 65
#: A larger table is described by its extremes and an evenly spaced sample of about this many rows.
_SAMPLE_ROWS = 50_000
#: Values are squeezed smoothly into this many standard deviations.
_SQUASH_LIMIT = 4.0
#: A floor on the standard deviation, so that a rare category is not scaled up to unit variance.
_SMALLEST_DEVIATION = 0.3
#: The share of the rank in the blend. Ranks even out skewed columns, but bend straight lines.
_RANK_SHARE = 0.1


class Warp(nn.Module):
    """Gives each value's rank among the training rows, and a blend of that with the value.

    Neither decreases as the value grows and both are bounded, so a row far outside the training
    range is treated like one at its edge.
    """

    knots: Tensor
    levels: Tensor
    centre: Tensor
    spread: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        levels = torch.linspace(-1, 1, _KNOTS).repeat(features, 1)
        self.register_buffer("knots", 2 * levels)
        self.register_buffer("levels", levels)
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        """Store the quantiles of `(rows, features)`. Tied values share their middle rank."""
        if len(x) > _SAMPLE_ROWS:
            x = torch.cat([x[:: len(x) // _SAMPLE_ROWS], torch.stack(torch.aminmax(x, dim=0))])
        ordered = x.T.contiguous().sort().values
        knots = ordered[:, torch.linspace(0, len(x) - 1, _KNOTS).round().long()].contiguous()
        ranks = torch.searchsorted(ordered, knots) + torch.searchsorted(ordered, knots, right=True)
        self.knots.copy_(knots)
        self.levels.copy_(ranks / len(x) - 1)
        self.centre.copy_(x.mean(0))
        self.spread.copy_(x.std(0, correction=0).clamp_min(_SMALLEST_DEVIATION))

    def bounded(self, x: Tensor) -> Tensor:
        """`x`, clamped to the training range extended by half its width at each end."""
        low, high = self.knots[:, 0], self.knots[:, -1]
        margin = (high - low) / 2
        return x.to(low.dtype).clamp(low - margin, high + margin)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Ranks in [-1, 1] and blends of about unit variance, both shaped like `x`."""
        x = x.to(self.knots.dtype)
        columns = x.reshape(-1, len(self.knots)).T.contiguous()
        above = torch.searchsorted(self.knots, columns).clamp(1, _KNOTS - 1)
        below = above - 1
        low, high = self.knots.gather(1, below), self.knots.gather(1, above)
        between = ((columns - low) / (high - low).clamp_min(1e-12)).clamp(0, 1)
        ranks = torch.lerp(self.levels.gather(1, below), self.levels.gather(1, above), between)
        ranks = ranks.T.reshape(x.shape)
        squeezed = _SQUASH_LIMIT * torch.tanh((x - self.centre) / (_SQUASH_LIMIT * self.spread))
        return ranks, torch.lerp(squeezed, 3**0.5 * ranks, _RANK_SHARE)
