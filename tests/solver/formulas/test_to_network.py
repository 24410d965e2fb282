"""A formula's network computes that formula, and is as small as its structure suggests."""

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sympy import Abs, asin, atan, cos, exp, log, pi, sin, sqrt, tan, tanh

from qtorch import QSPKAN
from qtorch.solver.formulas.to_network import network_of

pytestmark = pytest.mark.filterwarnings("error:The formula has a kink")

SYMBOLS = a, b, c, d = sympy.symbols("a b c d")
SIGNED, POSITIVE = (-1, 1), (1, 5)


def built(expression, ranges):
    """The network, and its largest error over the largest value on rows that it never saw."""
    symbols, random = SYMBOLS[: len(ranges)], np.random.default_rng(0)
    rows = random.uniform(*np.transpose(ranges), (1000, len(ranges)))
    network = network_of(sympy.sympify(expression), symbols, rows)
    # A third of these values lie on the faces of the rows' box.
    fresh = rows.min(0) + np.ptp(rows, axis=0) * random.uniform(-0.25, 1.25, rows.shape).clip(0, 1)
    expected = sympy.lambdify(symbols, expression)(*fresh.T)
    errors = network(torch.tensor(fresh)).detach().numpy()[:, 0] - expected
    return network, np.abs(errors).max() / (np.abs(expected).max() or 1)


@pytest.mark.parametrize(
    ("expression", "ranges", "widths"),
    [
        (exp(sin(pi * a) + b**2), [SIGNED] * 2, [2, 1, 1]),
        (a * b * c, [POSITIVE] * 3, [3, 1, 1]),
        (a * b * c, [(0.1, 10), (-5, -1), POSITIVE], [3, 1, 1]),
        (6.674e-11 * a * b / c**2, [(1e24, 6e24), (1, 9), (6e6, 4e7)], [3, 1, 1]),
        (a * b, [SIGNED, (-1e9, 1e9)], [2, 2, 1]),
        (a * b, [(0, 1)] * 2, [2, 2, 1]),
        (sympy.Float(2.5), [SIGNED] * 2, [2, 1]),
        (sympy.Integer(0), [SIGNED], [1, 1]),
        (b, [SIGNED] * 3, [3, 1]),
        (a * tan(a) + atan(b) + 3, [SIGNED] * 2, [2, 1]),
        (log(2 * a / b), [POSITIVE] * 2, [2, 1]),
        (a * b + c * d, [POSITIVE] * 4, [4, 2, 1]),
        (cos(a * b) + cos(a * b) ** 2, [POSITIVE] * 2, [2, 1, 1]),
        (a * exp(-b - c**2), [POSITIVE] * 3, [3, 1, 1]),
        (a * sqrt(b / c), [POSITIVE] * 3, [3, 1, 1]),
        (a * b / (c + d), [POSITIVE] * 4, [4, 2, 1, 1]),
        (a * b * (1 / c - 1 / d), [POSITIVE] * 4, [4, 2, 2, 1]),
        (a / sqrt(1 - b**2 / c**2), [POSITIVE, (1, 2), (3, 10)], [3, 2, 1, 1]),
        (asin(a * sin(b)), [(0, 0.9), POSITIVE], [2, 2, 1, 1]),
        (a**b, [POSITIVE, SIGNED], [2, 2, 1, 1]),
        (a * (1 - cos(b * c)), [POSITIVE] * 3, [3, 2, 2, 1]),
        (a * b * c * d, [SIGNED] * 4, [4, 4, 2, 1]),
        (Abs(a - b), [POSITIVE, (6, 9)], [2, 1, 1]),
        (a / b, [POSITIVE, (2, 2)], [2, 1, 1]),
    ],
    ids=str,
)
def test_structure_decides_the_widths(expression, ranges, widths):
    network, error = built(expression, ranges)
    assert (network.widths, network.mixing, network.dtype) == (widths, "edge", torch.float64)
    assert error < 1e-10


def smooth(parts):
    """Ways to combine formulas that are smooth for all real numbers."""
    functions = st.sampled_from(
        [sin, cos, tanh, atan, lambda u: exp(-(u**2)), lambda u: log(2 + u**2), lambda u: u**2]
    )
    return st.one_of(
        st.builds(lambda u, v, k: u + k * v, parts, parts, st.sampled_from([1, -1, 0.37, pi])),
        st.builds(lambda u, v: u * v, parts, parts),
        st.builds(lambda u, v: u / sqrt(1 + v**2), parts, parts),
        st.builds(lambda f, u, v: f(u * v), functions, parts, parts),
        st.builds(lambda f, u, v: 1 - f(u - v) / 2, functions, parts, parts),
    )


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    smooth(smooth(st.sampled_from(SYMBOLS)) | st.sampled_from([a, b**2, sin(c), exp(d)])),
    st.lists(st.sampled_from([SIGNED, (0, 1), (0.5, 2), (-2, -1)]), min_size=4, max_size=4),
)
def test_any_smooth_formula_is_followed_on_fresh_rows(expression, ranges):
    assert built(expression, ranges)[1] < 1e-9


def test_a_pole_in_the_box_costs_no_accuracy_on_the_rows():
    random = np.random.default_rng(0)
    low = random.uniform(1, 5, 500)
    rows = np.column_stack([low, low + random.uniform(0.5, 1, 500)])
    network = network_of(1 / sqrt(b**2 - a**2), [a, b], rows)
    found = network(torch.tensor(rows)).detach()[:, 0]
    np.testing.assert_allclose(found, (rows[:, 1] ** 2 - low**2) ** -0.5, rtol=1e-9)


def test_a_kink_is_approximated_with_a_warning():
    with pytest.warns(UserWarning, match="may be far off"):
        assert built(Abs(a - b), [SIGNED] * 2)[1] < 2e-3


def test_names_are_never_evaluated():
    names = [sympy.Symbol(name) for name in ("1/0", "exp", "mass (kg)")]
    rows = np.array([[1.0, 1, 1], [2, 2, 2]])
    network = network_of(names[0] * exp(names[1]) + names[2], names, rows)
    assert network(torch.tensor([1.5, 1, 2])).item() == pytest.approx(1.5 * np.e + 2, rel=1e-11)


def test_the_network_can_be_stored_and_draws_no_random_numbers():
    before = torch.get_rng_state()
    network, _ = built(a * sin(b), [SIGNED] * 2)
    assert torch.equal(before, torch.get_rng_state())
    copy = QSPKAN(**network.arguments(), dtype=torch.float64)
    copy.load_state_dict(network.state_dict())
    assert copy(torch.tensor([0.5, 0.25])).item() == pytest.approx(0.5 * np.sin(0.25), rel=1e-11)
