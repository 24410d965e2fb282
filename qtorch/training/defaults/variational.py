r"""Variational Gaussian weights, with automatic relevance determination.

In training each weight is a Gaussian with a learned mean $\mu$ and variance $\sigma^2$. A group of
weights shares a zero-mean Gaussian prior, whose best variance is the group's mean of
$\mu^2 + \sigma^2$. The KL divergence from that prior is added to the loss, so the
weights of a column that explains too little shrink to zero. Evaluation uses the means alone.
"""

import torch
from torch import Tensor, nn

_FIRST_LOG_VARIANCE = -8.0
#: Keeps the variances of unused weights from falling without end.
_SMALLEST_PRIOR = 1e-8
#: This share of a column's prior is pooled over all columns, so that weak ones are not all pruned.
_POOLING = 0.1


def new_log_variance(like: Tensor) -> nn.Parameter:
    """Variances so small that training starts as it would without them."""
    return nn.Parameter(torch.full_like(like, _FIRST_LOG_VARIANCE))


def divergence(mean: Tensor, log_variance: Tensor, dim: int | None, pooling: float = 0) -> Tensor:
    """The Kullback-Leibler divergence in nats, with one prior for each slice along `dim`.

    Args:
        mean: The weights.
        log_variance: The logarithm of each weight's variance.
        dim: The dimension that a group extends along. With None all weights form one group.
        pooling: The share of each prior's variance that is the mean over all groups.
    """
    squares = torch.addcmul(log_variance.exp(), mean, mean).mean(dim)
    prior = torch.lerp(squares, squares.mean(), pooling) + _SMALLEST_PRIOR
    each = (prior.log() + squares / prior).mean() - 1 - log_variance.mean()
    return each * (mean.numel() / 2)


def perturbed(values: Tensor, variance: Tensor) -> Tensor:
    """`values` with Gaussian noise: none on the first half of the rows, twice `variance` after.

    Noise shifts the mean of whatever curved function follows it. A network that met it on every
    row would come to rely on that shift, which is gone in evaluation.
    """
    noise = torch.randn_like(values)
    noise[: len(noise) // 2] = 0
    return torch.addcmul(values, (variance + _SMALLEST_PRIOR).sqrt(), noise, value=2**0.5)


class VariationalLinear(nn.Linear):
    """`nn.Linear` with Gaussian weights in training.

    The noise is drawn on the outputs (the local reparameterisation trick), which gives every row
    its own sample of the weights at the cost of one more matrix product.

    Args:
        in_features: The width of the input.
        out_features: The width of the output.
        gain: The first standard deviation of an output, for inputs of unit variance.
        selective: Whether each input has a prior of its own, and so can be switched off.
    """

    def __init__(
        self, in_features: int, out_features: int, gain: float, selective: bool = False
    ) -> None:
        super().__init__(in_features, out_features)
        nn.init.normal_(self.weight, 0, gain / in_features**0.5)
        nn.init.normal_(self.bias, 0, 0.4 * gain)
        self.log_variance = new_log_variance(self.weight)
        self.selective = selective

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x)
        return perturbed(y, x.square() @ self.log_variance.exp().T) if self.training else y

    def divergence(self) -> Tensor:
        """The KL divergence of the weights from their prior, in nats."""
        if self.selective:
            return divergence(self.weight, self.log_variance, 0, _POOLING)
        return divergence(self.weight, self.log_variance, None)
