"""The prior scales of a `WideNetwork`'s columns and parts, by maximum marginal likelihood.

With Gaussian priors on its last linear maps, a wide network is nearly a Gaussian process: linear
terms, a curve for each column and, for the core, a Matérn kernel. The marginal likelihood of that
process tunes the priors on the training rows alone, which a small validation set could not do. See
Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006), chapter 5.
"""

from typing import NamedTuple

import torch
from torch import Tensor

#: The batch size of the marginal likelihood, whose cost is cubic in the rows.
_ROWS = 256
_STEPS, _RATE = 30, 0.2
#: The initial log scales of the linear terms, the curves, the core, its inputs and the noise.
_INITIAL_LOG_SCALES = (-1.0, -1.0, -0.3, -0.5, -0.7)
#: The hyperpriors' standard deviations: of those log scales, and of each column's offset.
_LOG_SCALE_STD, _COLUMN_STD = 3.0, 0.4
#: The least noise variance that a standardised target is assumed to have.
_NOISE_FLOOR = 1e-3


class Priors(NamedTuple):
    """Standard deviations of a network's parts, the scales of the core's inputs, and the noise."""

    linear: Tensor
    curves: Tensor
    core: Tensor
    scales: Tensor
    noise_variance: Tensor

    def additive(self, skip_inputs: Tensor, basis: Tensor) -> Tensor:
        """The columns and their `(rows, curved, degree)` polynomials, scaled for unit priors."""
        return torch.cat([skip_inputs * self.linear, (basis * self.curves).flatten(1)], 1)


def matern(points: Tensor) -> Tensor:
    """The Matérn kernel of order 3/2 between all pairs of rows."""
    norms = points.square().sum(1)
    squares = torch.addmm(norms[:, None] + norms, points, points.T, alpha=-2)
    distances = (3 * squares.clamp_min(1e-6)).sqrt()
    return (1 + distances) * (-distances.clamp_max(30)).exp()


@torch.enable_grad()
def tune_priors(
    inputs: tuple[Tensor, Tensor, Tensor], curved: Tensor, targets: Tensor, sqrt_weights: Tensor
) -> Priors:
    """Maximise the marginal likelihood by Adam, on a new sample of the rows at each step.

    Args:
        inputs: The skip connection's inputs, the Chebyshev basis of the curved columns, and the
            core's inputs.
        curved: The positions of the curved columns.
        targets: `(rows, targets)`, centred and of unit variance.
        sqrt_weights: `(rows, 1)`, the square root of each row's weight.
    """
    rows, features = inputs[0].shape
    initial = torch.tensor(_INITIAL_LOG_SCALES)
    rank_spread = _log_rank_spread(inputs[2])
    log_scales, columns = (
        initial.clone().requires_grad_(),
        torch.zeros(3, features, requires_grad=True),
    )
    orders = torch.zeros(inputs[1].shape[2], requires_grad=True)
    optimizer = torch.optim.Adam([log_scales, columns, orders], _RATE, betas=(0.8, 0.95))
    for step in range(_STEPS):
        chosen = torch.randperm(rows)[:_ROWS]
        skip_inputs, basis, core_inputs, batch_targets, sqrt_weight = (
            t[chosen] for t in (*inputs, targets, sqrt_weights)
        )
        priors = _priors(log_scales, columns, orders, rank_spread, curved)
        additive = priors.additive(skip_inputs, basis)
        kernel = additive @ additive.T + priors.core**2 * matern(core_inputs * priors.scales) + 0.1
        covariance = kernel * (sqrt_weight * sqrt_weight.T) + priors.noise_variance * torch.eye(
            len(chosen)
        )
        surrogate_loss = (
            _likelihood_gradient(covariance.detach(), batch_targets * sqrt_weight) * covariance
        ).sum()
        penalty = ((log_scales - initial) / _LOG_SCALE_STD).square().sum()
        penalty = (
            penalty + (columns / _COLUMN_STD).square().sum() + (orders / _COLUMN_STD).square().sum()
        )
        optimizer.zero_grad()
        (surrogate_loss * (rows / len(chosen)) + penalty).backward()
        optimizer.param_groups[0]["lr"] = _RATE * min(1, 2 * (1 - step / _STEPS))
        optimizer.step()
    return _priors(log_scales.detach(), columns.detach(), orders.detach(), rank_spread, curved)


def _log_rank_spread(x: Tensor) -> Tensor:
    """The logarithm of each column's spread of ranks, relative to that of the average column.

    Standardising magnifies a column that is nearly constant, such as a rare flag. Such a column's
    ranks hardly vary, so scaling by their spread undoes the magnification.
    """
    ordered = x.T.contiguous().sort().values
    ties = torch.searchsorted(ordered, ordered, right=True) - torch.searchsorted(ordered, ordered)
    variances = (1 - (ties / len(x)).square().mean(1)).clamp_min(1e-3)
    return (variances / variances.mean()).log() / 2


def _priors(
    log_scales: Tensor, columns: Tensor, orders: Tensor, rank_spread: Tensor, curved: Tensor
) -> Priors:
    """The priors. Each column has one relevance, with offsets for its linear term and curve."""
    linear, curves, core, scales, noise = log_scales.exp()
    relevance, share = columns[0] + rank_spread, len(rank_spread) ** -0.5
    own = (1.5 * relevance + columns[1:]).exp() * share
    scales = scales * share * relevance.exp()
    # Higher orders start smaller, and each order's scale is shared by all columns.
    curves = curves * own[1, curved, None] * orders.exp() / torch.arange(1, len(orders) + 1)
    return Priors(linear * own[0], curves, core, scales, noise**2 + _NOISE_FLOOR)


def _likelihood_gradient(covariance: Tensor, targets: Tensor) -> Tensor:
    """The gradient of twice the negative log marginal likelihood with respect to the covariance."""
    # The jitter outweighs the rounding of single precision, however large the variances grow.
    jittered = covariance.double() + torch.diag(1e-4 * covariance.diagonal())
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(jittered)).float()
    solved = inverse @ targets
    return inverse * targets.shape[1] - solved @ solved.T
