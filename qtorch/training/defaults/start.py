"""Closed-form initialisation of a `WideNetwork`'s last linear maps and its curves."""

import torch
from torch import Tensor
from torch.nn import functional

from qtorch.maths import chebyshev, qsp
from qtorch.training.defaults.evidence import Priors, matern, tune_priors
from qtorch.training.defaults.wide import WideNetwork

#: The budget of multiplications for the ridge regression. A larger table is subsampled.
_WORK = 1e10
_FEWEST_ROWS, _MOST_ROWS = 1024, 12_000
#: The L1 norm of a curve's coefficients. Below 0.86, fixed-point iteration finds its angles.
_CURVE_NORM = 0.8


@torch.no_grad()
def solve_start(network: WideNetwork, x: Tensor, y: Tensor, weights: Tensor) -> None:
    """Make the network the Bayesian regression of `y` on its columns, curves and core outputs."""
    curved, outputs = network.curved.unique(), network.readout.out_features
    degree = 0 if network.curves is None else network.curves.degree
    sizes = [x.shape[1], len(curved) * degree, network.readout.in_features, 1]
    chosen = torch.randperm(len(x))
    chosen = chosen[weights[chosen] > 0][: _affordable_rows(sum(sizes))]
    x, y, sample_weights = x[chosen], y[chosen], weights[chosen].float()
    # Class weights are divided out here and applied in `_calibrate`. The regression would read
    # them as inverse noise variances, and fit each row of a rare class exactly.
    weights = (
        sample_weights * (y.bincount() / y.bincount(sample_weights))[y]
        if network.classifies
        else sample_weights
    )
    skip_inputs, ranks, core_inputs = (part.float() for part in network.columns(x))
    basis = chebyshev.basis(ranks[:, curved], degree + 1)[:, 1:].mT

    wanted = (functional.one_hot(y, outputs) if network.classifies else y).float()
    mean = weights @ wanted / weights.sum()
    spread = (weights @ (wanted - mean).square() / weights.sum()).mean().sqrt().clamp_min(1e-6)
    targets, sqrt_weights = (wanted - mean) / spread, weights.sqrt()[:, None]
    # With two classes, the second column only repeats the first.
    tuning_targets = targets[:, :1] if network.classifies and outputs == 2 else targets
    priors = tune_priors((skip_inputs, basis, core_inputs), curved, tuning_targets, sqrt_weights)

    network.scales.copy_(priors.scales)
    hidden = network.hidden(core_inputs.to(x.dtype)).float()
    centre, gain = hidden.mean(0), _core_gain(hidden, core_inputs, priors)
    parts = [priors.additive(skip_inputs, basis), (hidden - centre) * gain, torch.ones(len(x), 1)]
    design, targets = (
        (torch.cat(parts, 1) * sqrt_weights).double(),
        (targets * sqrt_weights).double(),
    )
    solution, leave_one_out = ridge(design, targets, priors.noise_variance)
    if network.classifies:
        spread, mean = _calibrate(leave_one_out.float() / sqrt_weights, y, sample_weights)
    solution = solution.float() * spread

    linear, curves, core, constant = solution.split(sizes)
    network.readout.weight.copy_(gain * core.T)
    network.readout.bias.copy_(mean + constant[0] - gain * centre @ core)
    linear = linear * priors.linear[:, None]
    if network.curves is not None:
        series = curves.view(-1, degree, outputs) * priors.curves[..., None]
        angles, curve_weights = as_curves(series, len(network.curved) // len(curved))
        network.curves.angles.copy_(angles)
        linear = torch.cat([linear, curve_weights])
    network.shortcut.weight.copy_(linear.T)


def ridge(design: Tensor, targets: Tensor, penalty: Tensor) -> tuple[Tensor, Tensor]:
    """A ridge regression's weights, and its leave-one-out prediction for each row."""
    wide = len(design) <= design.shape[1]
    gram = design @ design.T if wide else design.T @ design
    gram.diagonal().add_(penalty)
    factor = torch.linalg.cholesky(gram)
    if wide:
        duals = torch.cholesky_solve(targets, factor)
        errors = duals / torch.cholesky_inverse(factor).diagonal()[:, None]
        return design.T @ duals, targets - errors
    solution = torch.cholesky_solve(design.T @ targets, factor)
    leverages = torch.linalg.solve_triangular(factor, design.T, upper=False).square().sum(0)
    return solution, targets - (targets - design @ solution) / (1 - leverages[:, None])


def _affordable_rows(columns: int) -> int:
    rows = max(_WORK / columns**2, (_WORK / columns) ** 0.5)
    return int(min(max(rows, _FEWEST_ROWS), _MOST_ROWS))


def _core_gain(hidden: Tensor, core_inputs: Tensor, priors: Priors) -> Tensor:
    """The factor that gives the core's outputs the variance of the prior's Matérn kernel."""
    variance = 1 - matern(core_inputs[:256] * priors.scales).mean()
    return priors.core * (variance / (hidden.var(0, correction=0).sum() + 1e-4)).sqrt()


def _calibrate(scores: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Temperature scaling: the maximum-likelihood factor and biases from scores to logits."""
    counts = torch.bincount(y, weights, scores.shape[1]).log1p()
    log_factor, biases = (
        torch.zeros((), requires_grad=True),
        (counts - counts.mean()).requires_grad_(),
    )
    optimizer = torch.optim.LBFGS([log_factor, biases], max_iter=15, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        each = functional.cross_entropy(scores * log_factor.exp() + biases, y, reduction="none")
        # Weak priors keep both finite where the scores separate the classes, or a class is absent.
        total = (weights @ each + log_factor.square() + biases.square().sum() / 20) / len(y)
        total.backward()
        return total

    optimizer.step(loss)
    return log_factor.detach().exp(), biases.detach()


def as_curves(series: Tensor, each: int) -> tuple[Tensor, Tensor]:
    """The angles of `each` curves a column, and their weights, that add up to these polynomials.

    `series` is `(columns, degree, outputs)`: Chebyshev coefficients from the first order on.
    """
    shapes = torch.linalg.svd(series.double(), full_matrices=False).U[..., :each].mT
    gains = _CURVE_NORM / shapes.abs().sum(2, keepdim=True)
    wanted = functional.pad(shapes * gains, (1, 0)).flatten(0, 1)
    angles = wanted.clone()
    for _ in range(12):
        angles += wanted - qsp.coefficients(angles)
    return angles, (shapes @ series.double() / gains).flatten(0, 1).float()
