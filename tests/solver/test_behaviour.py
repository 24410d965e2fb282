"""What solve accepts, reports and leaves alone."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from qtorch import QSPKAN
from qtorch.backends import Simulator
from qtorch.backends.backend import Backend
from qtorch.solver.model_conversion import read_layers
from qtorch.solver.series_network import ForwardPass, basis
from qtorch.training import solve
from tests.solver.samples import SQUARE, bump, network, predict, relative_error, sample

X, Y = sample(bump, SQUARE, 400)


class Forbidden(Backend):
    def run(self, *arguments):
        raise AssertionError("the backend was used")


@pytest.mark.parametrize("mixing", ["edge", "hadamard", "learned"])
def test_the_jacobian_equals_finite_differences(mixing):
    layers = read_layers(network([3, 2, 3, 2], mixing, degree=3))
    first = basis(np.random.default_rng(0).uniform(-1, 1, (3, 7)), 4)
    for position, block in enumerate(ForwardPass.of(layers, first).jacobian()):
        series = layers[position].series
        for row, step in zip(block, 1e-6 * np.eye(series.size), strict=True):
            ends = []
            for sign in (1, -1):
                moved = list(layers)
                moved[position] = layers[position].with_series(
                    series + sign * step.reshape(series.shape)
                )
                ends.append(ForwardPass.of(moved, first).outputs.ravel())
            np.testing.assert_allclose(row, (ends[0] - ends[1]) / 2e-6, atol=1e-8)


def test_the_result_is_the_same_from_any_container_and_no_global_generator_moves():
    models = [network([2, 1, 1]) for _ in range(3)]
    before = torch.get_rng_state(), pickle.dumps(np.random.get_state())
    solve(models[0], X, Y)
    solve(models[1], torch.tensor(X, requires_grad=True), torch.tensor(Y)[:, None])
    with torch.no_grad():
        solve(models[2], X.reshape(20, 20, 2).tolist(), Y.reshape(20, 20).tolist())
    assert torch.equal(before[0], torch.get_rng_state())
    assert before[1] == pickle.dumps(np.random.get_state())
    for model in models[1:]:
        torch.testing.assert_close(model.state_dict(), models[0].state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("coherent", [False, True])
def test_the_backend_is_kept_and_never_used(coherent):
    backend = Forbidden()
    model = network([2, 1, 1], coherent=coherent, backend=backend)
    solve(model, X, Y, restarts=2)
    assert model.backend is backend
    model.backend = Simulator()
    assert relative_error(model, X, Y) < 1e-6


def test_a_solved_model_saves_loads_trains_and_runs_as_a_circuit():
    model = network([2, 2, 1])
    solve(model, X, Y)
    file = io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    fresh = network([2, 2, 1])
    fresh.load_state_dict(torch.load(file, weights_only=True))
    for copy in (fresh, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(predict(copy, X), predict(model, X))
    model(torch.tensor(X) * 50).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    fresh.backend = "default.qubit"
    np.testing.assert_allclose(predict(fresh, X[:3])[:, 0], Y[:3], atol=1e-9)


def test_validation_rows_are_reported_and_never_fitted():
    held_x, held_y = sample(bump, SQUARE, 50, seed=1)
    model, reports = network([2, 1, 1]), []
    report = solve(
        model, X, Y, validation=(held_x, held_y + 1e-3), restarts=4, callback=reports.append
    )
    assert report.validation_rmse == pytest.approx(1e-3, rel=0.02)
    assert report.train_rmse == pytest.approx(relative_error(model, X, Y) * Y.std(), abs=1e-13)
    assert report.train_rmse < 1e-4
    assert report.relative_error == pytest.approx(report.validation_rmse / Y.std())
    assert report.degree == model.degree
    assert reports[0].train_rmse > reports[-1].train_rmse
    assert reports[-1].steps == report.steps


@pytest.mark.parametrize("mixing", ["edge", "hadamard"])
def test_limits_are_kept_and_a_second_call_goes_on_from_the_first(mixing):
    model = network([2, 1, 1], mixing)
    assert not solve(model, X, Y, max_degree=7, restarts=4).converged
    assert model.degree == 7
    report = solve(model, X, Y)
    assert report.converged
    assert report.restarts == 0
    assert solve(network([2, 1, 1], mixing), X, Y, tolerance=1e-3).degree < report.degree


def test_float64_data_make_a_default_model_float64():
    model = network([2, 1, 1], dtype=torch.float32)
    assert solve(model, X, Y).relative_error < 1e-10
    assert model.dtype == torch.float64


def test_float32_stays_float32():
    model = network([2, 1, 1], dtype=torch.float32)
    solve(model, np.float32(X), np.float32(Y))
    assert {tensor.dtype for tensor in model.parameters()} == {torch.float32}
    assert relative_error(model, *sample(bump, SQUARE, seed=1)) < 2e-5


def test_a_constant_column_is_ignored():
    model = network([3, 1, 1])
    solve(model, np.c_[X, np.full(len(X), 7.0)], Y)
    assert relative_error(model, np.c_[X, np.zeros(len(X))], Y) < 1e-10


@pytest.mark.parametrize("level", [0, -3e9])
@pytest.mark.parametrize("x", [X, X[:2], np.ones((5, 2), int)])
def test_a_constant_target(level, x):
    model = network([2, 2, 1])
    solve(model, x, np.full(len(x), level))
    np.testing.assert_allclose(predict(model, X), level, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": np.where(X[5, 1] == X, np.nan, X)}, ValueError, r"x\[5, 1\] is nan"),
        ({"y": np.where(Y[9] == Y, np.inf, Y)}, ValueError, r"y\[9\] is inf"),
        ({"y": Y[1:]}, ValueError, r"shapes \(400, 2\) and \(399,\)"),
        ({"x": X.T}, ValueError, r"x of shape \(rows, 2\)"),
        ({"x": X[:0], "y": Y[:0]}, ValueError, "at least one"),
        ({"x": X[:1], "y": Y[:1]}, ValueError, "one row"),
        ({"y": Y * 1j}, TypeError, "real numbers"),
        ({"validation": (X, Y * np.nan)}, ValueError, r"validation y\[0\]"),
        ({"tolerance": -1}, ValueError, "tolerance"),
        ({"seconds": -1}, ValueError, "seconds"),
        ({"seconds": np.nan}, ValueError, "seconds"),
        ({"max_degree": 0}, ValueError, "degree"),
        ({"model": torch.nn.Linear(2, 1)}, TypeError, "QSPKAN.*Linear"),
        ({"model": QSPKAN([2, 600, 1], mixing="edge")}, ValueError, "1,800 activations"),
        (
            {"model": QSPKAN([2, 1, 1]), "x": np.float32(X), "y": Y * 1e60},
            ValueError,
            r"model\.double",
        ),
    ],
)
def test_bad_input_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        solve(**{"model": network([2, 1, 1]), "x": X, "y": Y, **arguments})


def test_solving_loads_no_heavy_library():
    program = (
        "import sys, torch, qtorch; x = torch.rand(50, 1);"
        "qtorch.training.solve(qtorch.QSPKAN([1, 1]), x, x);"
        "print({'lightning', 'pandas', 'braket', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
