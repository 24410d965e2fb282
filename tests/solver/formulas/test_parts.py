"""The kernel, the rewriting of formulas and the test of exactness, each against the maths."""

import numpy as np
import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from qtorch.solver.formulas import round_numbers, tree
from qtorch.solver.formulas.curve_fitting import fit_elementary
from qtorch.solver.formulas.data_precision import RecordedData, Rounding
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.simplifying import rescaled, simplified
from qtorch.solver.formulas.snapping import Description
from qtorch.solver.formulas.solution import Solution
from qtorch.solver.formulas.to_sympy import as_function, to_sympy
from qtorch.solver.formulas.tree import Factor, ProductTerm, constant, product_of, sum_of
from qtorch.solver.formulas.weighted_rows import WeightedRows

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
quick = settings(max_examples=60, deadline=None, derandomize=True)

X = np.random.default_rng(0).uniform([[0.5], [-1]], [[1.5], [1]], (2, 40))
ROWS, SYMBOLS = WeightedRows.of(X, X[0]), sympy.symbols("p s")


def terms_of(factors):
    exponents = st.tuples(
        st.sampled_from([0.0, 1.0, -2.0, 0.3]), st.sampled_from([0.0, 0.0, 1.0, 2.0])
    )
    term = st.builds(ProductTerm, st.sampled_from([0.2, 0.37, -0.11, 1.0]), exponents, factors)
    return st.lists(term, min_size=1, max_size=3).map(tuple)


def factors_of(terms):
    factor = st.builds(
        Factor, st.integers(0, 8), terms, st.sampled_from([1.0, 1.0, 2.0, -1.0, 0.5])
    )
    return st.lists(factor, max_size=2).map(tuple)


formulas = terms_of(factors_of(terms_of(st.just(())))).map(lambda terms: sum_of(*terms))


def tame_values(formula):
    found = FlatFormula.of(formula, ROWS)(ROWS)
    assume((np.abs(found) < 50).all())
    return found


@quick
@given(formulas)
def test_the_kernel_computes_what_sympy_does(formula):
    found = tame_values(formula)
    expected = as_function(to_sympy(formula, np.eye(2), SYMBOLS), SYMBOLS)(X)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@quick
@given(formulas)
def test_derivatives_are_those_of_finite_differences(formula):
    tame_values(formula)
    model = FlatFormula.of(formula, ROWS)
    for index, row in zip(np.flatnonzero(model.free), model.linearised(ROWS)[1], strict=True):
        up, down = model.copy(), model.copy()
        up.numbers.flat[index] += 1e-7
        down.numbers.flat[index] -= 1e-7
        expected = (up(ROWS) - down(ROWS)) / 2e-7
        if np.isfinite(expected).all():  # A negative number has only whole powers.
            np.testing.assert_allclose(row, expected, rtol=1e-3, atol=1e-5)


@quick
@given(formulas)
def test_rewriting_keeps_the_function(formula):
    expected = tame_values(formula)
    assert FlatFormula.of(formula, ROWS).formula() == formula
    tidy = simplified(formula, ROWS)
    assert tree.size(tidy) <= tree.size(formula)
    np.testing.assert_allclose(FlatFormula.of(tidy, ROWS)(ROWS), expected, atol=1e-9)
    larger = WeightedRows.of(X * [[30], [7]], X[0])
    moved = rescaled(formula, np.array([30, 7]), 2)
    np.testing.assert_allclose(FlatFormula.of(moved, larger)(larger), 2 * expected, atol=1e-8)


def test_an_exponential_of_logarithms_is_a_product():
    logarithm = product_of(3.0, 2, Factor(tree.LOG, (ProductTerm(2.0, (1.0, 0.0)),)))
    formula = sum_of(product_of(1.0, 2, Factor(tree.EXP, (logarithm,))))
    ((coefficient, exponents, factors),) = simplified(formula, ROWS).terms
    assert (coefficient, exponents, factors) == (pytest.approx(8), (3, 0), ())


@pytest.mark.parametrize(
    ("function", "law"),
    [
        (tree.SIN, lambda u: 2 * np.sin(9 * u + 1) - 3),
        (tree.EXP, lambda u: 1 - np.exp(-2 * u) / 3),
        (tree.LOG, lambda u: np.log(1.3 - u)),
        (tree.TANH, lambda u: np.tanh(2 * u - 0.5)),
        (tree.IDENTITY, lambda u: 1 / (u + 1.4) ** 1.5),
    ],
)
def test_an_activation_is_matched(function, law):
    u = np.linspace(-1, 1, 100)
    with np.errstate(all="ignore"):
        best = fit_elementary(u, law(u), np.ones(100), 1e-12)[0]
    rows = WeightedRows.of(u[None], u)
    assert best.terms[0].factors[0].function == function
    np.testing.assert_allclose(FlatFormula.of(best, rows)(rows), law(u), atol=1e-10)


def solution_for(formula, x, y, fitted_numbers=0):
    rows = WeightedRows.of(x, y)
    error = FlatFormula.of(formula, rows).fit(rows, 0)
    return Solution(
        Description(formula, 0, error, fitted_numbers), rows, np.eye(len(x)), RecordedData.of(x, y)
    )


def test_a_series_as_precise_as_the_data_is_not_exact():
    u = np.random.default_rng(0).uniform(0.01, 0.2, (1, 100))
    orders = range(1, 11, 2)
    series = sum_of(
        *(ProductTerm((-1) ** (k // 2) / float(sympy.factorial(k)), (k,)) for k in orders)
    )
    solution = solution_for(series, u, np.sin(u[0]))
    assert not len(solution.data.unexplained_rows(solution, solution.term_sizes))
    assert not solution.is_exact
    sine = sum_of(product_of(1.0, 1, Factor(tree.SIN, (ProductTerm(1.0, (1.0,)),))))
    assert solution_for(sine, u, np.sin(u[0])).is_exact


@pytest.mark.parametrize(("levels", "exact"), [(3, False), (6, True)])
def test_a_curve_through_few_values_could_be_chance(levels, exact):
    u = np.tile([np.arange(1.0, levels + 1)], 50)
    formula = sum_of(ProductTerm(1.234, (0.567,)), constant(1.0, 1))
    assert solution_for(formula, u, 1.234 * u[0] ** 0.567 + 1, fitted_numbers=2).is_exact == exact


@pytest.mark.parametrize("form", ["%.3f", "%.6f", "%.5g", "%.8e", "%.12g"])
def test_rounding_is_bounded_closely(form):
    values = np.random.default_rng(0).uniform(-300, 300, 500)
    recorded = np.char.mod(form, values).astype(float)
    misses, bounds = np.abs(recorded - values), Rounding.of(recorded)(recorded)
    assert (misses <= bounds).all()
    assert bounds.max() < 1.2 * misses.max()


def test_float32_is_known_also_once_it_has_been_printed():
    values = np.random.default_rng(0).uniform(1, 2, 500).astype(np.float32)
    for recorded in (values.astype(float), values.astype(str).astype(float)):
        assert (Rounding.of(recorded)(recorded) > np.finfo(np.float32).eps).all()


@pytest.mark.parametrize("table", [round_numbers.coefficients, round_numbers.exponents])
def test_round_numbers_are_what_they_say(table):
    for value in table().sizes[:: 1 + len(table().sizes) // 200]:
        assert float(table().exactly(-value)) == pytest.approx(-value, rel=1e-15)
    assert table().exactly(0.37) is None
