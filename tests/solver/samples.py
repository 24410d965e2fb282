"""Data from formulas, and a model's error on it."""

import numpy as np
import torch

from qtorch import QSPKAN


def sample(formula, ranges, rows=1000, seed=0):
    low, high = np.transpose(ranges)
    x = np.random.default_rng(seed).uniform(low, high, (rows, len(ranges)))
    return x, formula(*x.T)


def predict(model, x):
    return model(torch.as_tensor(x)).detach().double().numpy()


def relative_error(model, x, y):
    """The largest RMSE of an output, over that output's standard deviation."""
    y = y.reshape(len(x), -1)
    peak = np.abs(y).max(0)
    return (np.sqrt((((predict(model, x) - y) / peak) ** 2).mean(0)) / (y / peak).std(0)).max()


def network(widths, mixing="edge", **options):
    return QSPKAN(widths, mixing=mixing, **{"dtype": torch.float64, **options})


def bump(x, y):
    return np.exp(np.sin(np.pi * x) + y**2)


SQUARE = [(-1, 1)] * 2
