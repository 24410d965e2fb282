"""However a search ends, the best fit is kept."""

import time
from itertools import count

import numpy as np
import pytest

from qtorch.solver import model_writer
from qtorch.solver.neighbours import Neighbours
from qtorch.training import solve
from tests.solver.samples import SQUARE, bump, network, predict, relative_error, sample

X, Y = sample(bump, SQUARE, 400)


def stop_below(error, stop):
    def callback(report):
        if report.relative_error < error:
            raise stop

    return callback


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit, RuntimeError])
def test_an_interrupted_search_keeps_its_best_fit(stop):
    model = network([2, 1, 1])
    with pytest.raises(stop):
        solve(model, X, Y, callback=stop_below(1e-5, stop))
    assert 1e-12 < relative_error(model, X, Y) < 1e-5


def test_an_interruption_while_the_result_is_continued_keeps_it(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(model_writer, "Continuation", interrupt)
    model = network([2, 1, 1])
    with pytest.raises(KeyboardInterrupt):
        solve(model, X, Y)
    assert relative_error(model, X, Y) < 1e-10


def test_the_time_limit_ends_the_search_with_its_best_fit(monkeypatch):
    reports, model = [], network([2, 1, 1])
    monkeypatch.setattr(time, "monotonic", lambda: len(reports))  # A stage takes a second.
    report = solve(model, X, Y, seconds=2.5, callback=reports.append)
    assert len(reports) == 3
    assert report.validation_rmse == pytest.approx(reports[-1].validation_rmse, rel=1e-3)
    assert relative_error(model, X, Y) < 0.5


def test_the_time_limit_holds_within_a_stage():
    assert solve(network([2, 3, 1]), X, Y, seconds=0).steps == 1


def test_a_search_that_is_cut_short_never_spoils_a_trained_model():
    # The model needs a higher degree than the search starts from.
    x, y = sample(np.multiply, [(0.01, 10)] * 2, 400)
    model = network([2, 1, 1])
    solve(model, x, y)
    before = predict(model, x)
    solve(model, x, y, seconds=0)
    np.testing.assert_array_equal(predict(model, x), before)
    with pytest.raises(KeyboardInterrupt):
        solve(model, x, y, callback=stop_below(np.inf, KeyboardInterrupt))
    np.testing.assert_array_equal(predict(model, x), before)


def test_a_callback_can_save_the_model_and_changes_nothing(monkeypatch):
    plain, watched, errors, clock = network([2, 1, 1]), network([2, 1, 1]), [], count()
    solve(plain, X, Y)
    monkeypatch.setattr(time, "monotonic", lambda: 1000 * len(errors) + next(clock) / 1000)
    solve(watched, X, Y, callback=lambda _: errors.append(relative_error(watched, X, Y)))
    assert errors[-1] < 1e-10
    np.testing.assert_array_equal(predict(watched, X), predict(plain, X))


@pytest.mark.parametrize("noise", [1e-2, 1e-6])
def test_the_search_stops_at_the_noise(noise):
    x, y = sample(bump, SQUARE)
    model = network([2, 3, 2, 1])
    report = solve(model, x, y + noise * np.random.default_rng(1).normal(size=len(y)))
    assert report.restarts < 30  # All 49 rounds would make about 300 starts.
    assert relative_error(model, *sample(bump, SQUARE, seed=1)) < noise / 2


@pytest.mark.parametrize("inputs", [1, 2, 6])
def test_noise_is_told_from_what_a_fit_has_missed(inputs):
    random = np.random.default_rng(inputs)
    x, noise = random.uniform(-1, 1, (inputs, 1000)), random.normal(size=(1, 1000))
    neighbours = Neighbours(x)
    assert neighbours.is_noise(noise)
    assert neighbours.is_noise(noise * np.exp(3 * x[0]))
    assert not neighbours.is_noise(noise + 3 * x[0] * x[-1])
    assert not neighbours.is_noise(noise + 2 * np.sin(60 * x[-1]))
