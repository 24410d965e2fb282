"""`solve` beside pykan's grid refinement, on exp(sin(πx) + y²) with widths [2, 1, 1].

Each call builds a model and fits it. The two end at very different errors, which the calls return.
"""

from collections.abc import Iterable
from functools import partial

from benchmarks.harness import Case


def data(rows):
    import torch

    torch.manual_seed(0)
    x = 2 * torch.rand(rows + 1000, 2, dtype=torch.float64) - 1
    y = torch.exp(torch.sin(torch.pi * x[:, :1]) + x[:, 1:] ** 2)
    return x[:rows], y[:rows], x[rows:], y[rows:]


def ours(rows):
    from qtorch import QSPKAN
    from qtorch.training import solve

    x, y, test_x, test_y = data(rows)

    def fit():
        model = QSPKAN([2, 1, 1], mixing="edge", dtype=x.dtype)
        solve(model, x, y)
        return (model(test_x) - test_y).square().mean().sqrt().item()

    return fit


def pykan(rows):
    import contextlib
    import io
    from tempfile import TemporaryDirectory

    import torch
    from kan import KAN

    torch.set_default_dtype(torch.float64)
    x, y, test_x, test_y = data(rows)
    dataset = {"train_input": x, "train_label": y, "test_input": test_x, "test_label": test_y}

    def fit():
        # `refine` writes a checkpoint whatever `auto_save` says.
        with (
            TemporaryDirectory() as folder,
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            model = KAN([2, 1, 1], grid=3, k=3, ckpt_path=folder)
            model.fit(dataset, opt="LBFGS", steps=20)
            for grid in (5, 10, 20):
                model = model.refine(grid)
                model.fit(dataset, opt="LBFGS", steps=20)
        return (model(test_x) - test_y).square().mean().sqrt().item()

    return fit


def cases() -> Iterable[Case]:
    table = "Fitting exp(sin πx + y²)"
    yield Case(table, "1,000 rows", {"qtorch": partial(ours, 1000), "pykan": partial(pykan, 1000)})
    # With these settings pykan does not converge on the larger sample, so its time says nothing.
    yield Case(table, "10,000 rows", {"qtorch": partial(ours, 10000)})
