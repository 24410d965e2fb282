"""Linear and constant baselines, fitted to the same encoded features as the network."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# Subsample beyond these sizes: a linear model gains little, and scikit-learn copies to float64.
_MOST_ROWS, _MOST_CELLS = 50_000, 1 << 23
_CHUNK_ROWS = 16_384
_FOLDS = 5
#: This many held-out rows suffice to choose the penalty, so a large table uses fewer folds.
_VALIDATION_ROWS = 2000


def baseline_outputs(
    x: Tensor, y: Tensor, new_x: Tensor, outputs: int, weights: Tensor | None = None
) -> dict[str, Tensor]:
    """What a tuned linear model and a constant, both fitted to `x` and `y`, give for `new_x`.

    The linear model is ridge or logistic regression, with its penalty cross-validated.

    Examples:
        >>> x = torch.tensor([[0.0], [1.0], [2.0]])
        >>> found = baseline_outputs(x, 2 * x + 1, torch.tensor([[5.0]]), 1)
        >>> {name: round(y.item(), 3) for name, y in found.items()}
        {'linear baseline': 11.0, 'mean baseline': 3.0}
    """
    weights = torch.ones(len(x)).double() if weights is None else weights.double()
    chosen = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    chosen = chosen[weights[chosen] > 0][: min(_MOST_ROWS, max(_MOST_CELLS // x.shape[1], 500))]
    fit_x, fit_y = x[chosen].double().numpy(), y[chosen].numpy()
    fit_weights = weights[chosen].numpy()
    with warnings.catch_warnings(action="ignore"):  # A ConvergenceWarning is harmless here.
        if y.is_floating_point():
            name, constant = "mean", weights @ y.double() / weights.sum()
            slopes, biases = _ridge(fit_x, fit_y, fit_weights)
        else:
            counts = torch.bincount(y, weights, minlength=outputs).clamp(min=0.5)
            name, constant = "most frequent", (counts / counts.sum()).log()
            slopes, biases = _logistic(fit_x, fit_y, fit_weights, constant)
    linear = [functional.linear(rows.double(), slopes, biases) for rows in new_x.split(_CHUNK_ROWS)]
    return {
        "linear baseline": torch.cat(linear),
        f"{name} baseline": constant.expand(len(new_x), -1),
    }


def _ridge(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[Tensor, Tensor]:
    """Ridge regression's weights and biases, with the penalty chosen by leave-one-out error."""
    from sklearn.linear_model import Ridge, RidgeCV

    model = RidgeCV(len(x) * np.logspace(-8, 3, 23)) if len(x) > 1 else Ridge()
    model.fit(x, y.astype(float), weights)
    return torch.tensor(model.coef_).reshape(y.shape[1], -1), torch.tensor(model.intercept_)


def _logistic(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, log_shares: Tensor
) -> tuple[Tensor, Tensor]:
    """Logistic regression's weights and biases. An absent class gets its log prior as its logit."""
    from sklearn.linear_model import LogisticRegression

    seen, y = np.unique(y, return_inverse=True)
    slopes, biases = log_shares.new_zeros(len(log_shares), x.shape[1]), log_shares.clone()
    if len(seen) > 1:
        model = LogisticRegression(C=_best_inverse_penalty(x, y, weights), tol=1e-6, max_iter=300)
        model.fit(x, y, weights)
        # scikit-learn gives two classes a single logit z, which becomes the pair (-z/2, z/2).
        halves = torch.tensor([-0.5, 0.5] if len(seen) == 2 else [1.0])
        slopes[seen] = torch.tensor(model.coef_) * halves[:, None]
        biases[seen] = torch.tensor(model.intercept_) * halves
    return slopes, biases


def _best_inverse_penalty(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """Weaken the penalty until the cross-validated log loss stops falling.

    `LogisticRegressionCV` would refuse a class that has fewer rows than there are folds.
    """
    from sklearn.linear_model import LogisticRegression

    folds = np.arange(len(x)) % _FOLDS
    folds[np.unique(y, return_index=True)[1]] = -1  # Every fold trains on every class.
    held = [folds == k for k in np.unique(folds) if k >= 0]
    held = held[: math.ceil(_FOLDS * _VALIDATION_ROWS / len(x))]
    models = [LogisticRegression(warm_start=True) for _ in held]
    best, lowest = 1.0, np.inf
    for inverse in np.logspace(-3, 4, 15) if held else ():
        loss = 0.0
        for out, model in zip(held, models, strict=True):
            model.set_params(C=inverse).fit(x[~out], y[~out], weights[~out])
            probabilities = model.predict_proba(x[out])[np.arange(out.sum()), y[out]]
            loss -= weights[out] @ np.log(probabilities + 1e-12)
        if loss < lowest:
            best, lowest = inverse, loss
        elif inverse > 5 * best:
            break
    return best
