"""`find_formula` as users call it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tqdm import tqdm

import qtorch
from qtorch.solver.formulas import clock


def table(law, ranges, rows=400, seed=0):
    random = np.random.default_rng(seed)
    x = pd.DataFrame({name: random.uniform(*ends, rows) for name, ends in ranges.items()})
    return x, values(sympy.sympify(law), x)


def values(expression, x):
    return sympy.lambdify(sympy.symbols(list(x)), expression)(*x.to_numpy().T)


def assert_same(expression, law, ranges, rtol=1e-10):
    """On fresh rows of a wider box, where only the law itself would hold."""
    wider = {name: (low, high + (high - low) / 4) for name, (low, high) in ranges.items()}
    x, expected = table(law, wider, seed=1)
    np.testing.assert_allclose(values(expression, x), expected, rtol, rtol * expected.std())


def box(names, low=1, high=5):
    return dict.fromkeys(names, (low, high))


@pytest.fixture(autouse=True)
def checks(monkeypatch):
    """Time that passes by a millisecond at each look, so that no result depends on the machine."""
    looks = []

    def monotonic():
        looks.append(None)
        return len(looks) / 1000

    monkeypatch.setattr(clock, "time", type("Time", (), {"monotonic": staticmethod(monotonic)}))
    return looks


@pytest.mark.parametrize(
    ("law", "ranges"),
    [
        ("a*b/(4*pi*r**2)", box("abr")),
        ("exp(sin(pi*x) + y**2)", box("xy", -1, 1)),
        ("x*y - 3*z**2", box("xyz", -2, 2)),
        ("m/sqrt(1 - v**2/c**2)", {"m": (1, 5), "v": (1, 2), "c": (3, 10)}),
        ("sqrt((a - b)**2 + (c - d)**2)", box("abcd")),
        ("n*m*tanh(m*b/(k*t))", box("nmbkt")),
        ("a*sin(3*w*t)", box("awt", 1, 3)),
        ("t*log(a/b)", box("tab")),
        ("(a*x + b*y)/(a + b)", box("abxy")),
        ("a*sin(b) + c**2", box("abcdefgh", -3, 3)),
    ],
)
def test_a_law_comes_back_with_round_numbers(law, ranges):
    formula = qtorch.find_formula(*table(law, ranges))
    assert formula.exact
    assert formula.error < 1e-13
    assert not formula.expression.has(sympy.Float)
    assert sympy.count_ops(formula.expression) <= sympy.count_ops(sympy.sympify(law)) + 1
    assert_same(formula.expression, law, ranges)


@pytest.mark.parametrize(
    ("law", "ranges", "numbers"),
    [
        ("1.7*a**0.37*b**0.61", box("ab", 1, 100), {1.7, 0.37, 0.61}),
        ("52.1/(1 + 17.3*exp(-0.43*t))", {"t": (0, 20)}, {52.1, 17.3, -0.43}),
        ("1.3*exp(-0.23*t) + 4.1*exp(-1.9*t)", {"t": (0, 8)}, {1.3, -0.23, 4.1, -1.9}),
        ("6.67e-11*m/r**2", {"m": (1e28, 1e30), "r": (1e10, 1e12)}, {6.67e-11}),
    ],
)
def test_other_constants_keep_their_own_digits(law, ranges, numbers):
    formula = qtorch.find_formula(*table(law, ranges))
    assert formula.exact
    assert {float(number) for number in formula.expression.atoms(sympy.Float)} == numbers


@settings(max_examples=20, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.sampled_from([-3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 4]), min_size=1, max_size=6
    ).filter(any),
    st.sampled_from(["1", "-2", "pi", "1/(4*pi)", "3/5", "sqrt(2*pi)"]),
    st.sampled_from([1e-20, 1.0, 1e9]),
)
def test_any_power_law_in_any_units(exponents, coefficient, unit):
    law = sympy.sympify(coefficient) * sympy.prod(
        sympy.Symbol(f"x{i}") ** sympy.Rational(e) for i, e in enumerate(exponents)
    )
    x, y = table(law, box([f"x{i}" for i in range(len(exponents))], unit, 7 * unit), rows=60)
    formula = qtorch.find_formula(x.to_numpy(), y)
    assert (formula.expression, formula.exact) == (law, True)


@pytest.mark.slow
@pytest.mark.parametrize("relative", [False, True])
def test_noise_leaves_the_law_but_it_is_not_exact(relative):
    x, y = table("a*exp(-b/t)/2", box("abt"), rows=1000)
    noise = np.random.default_rng(2).normal(0, 0.01, len(y)) * (y if relative else y.std())
    formula = qtorch.find_formula(x, y + noise)
    assert formula.expression == sympy.sympify("a*exp(-b/t)/2")
    assert not formula.exact
    assert formula.error == pytest.approx(noise.std() / y.std(), rel=0.3)


@pytest.mark.parametrize(
    "record",
    [
        lambda v: v.astype(np.float32),
        lambda v: v.round(6),
        lambda v: np.char.mod("%.6g", v).astype(float),
    ],
    ids=["float32", "decimals", "digits"],
)
def test_exact_means_to_the_precision_of_the_data(record):
    x, y = table("x0*sin(x1)/x2", box(["x0", "x1", "x2"]))
    formula = qtorch.find_formula(record(x.to_numpy()), record(y))
    assert (formula.expression, formula.exact) == (sympy.sympify("x0*sin(x1)/x2"), True)


def test_whole_numbers_with_zeros():
    x = np.random.default_rng(0).integers(0, 10, (300, 3))
    formula = qtorch.find_formula(x, x[:, 0] * x[:, 1] - 3 * x[:, 2] ** 2)
    assert (formula.expression, formula.exact) == (sympy.sympify("x0*x1 - 3*x2**2"), True)


def test_one_row_that_breaks_the_law_is_enough():
    x, y = table("a*b", box("ab"), rows=30_000)
    y[12_345] *= 1 + 1e-9
    formula = qtorch.find_formula(x, y, seconds=2)
    assert (formula.expression, formula.exact) == (sympy.sympify("a*b"), False)
    assert "1 row, from row 12345" in formula.verdict


STEPS = np.arange(1, 2001) / 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("x", "y", "imitation"),
    [
        (273 + 5 * STEPS, (2 * (273 + 5 * STEPS) + 0.2 * np.sin(STEPS)).round(6), "2*x0"),
        (STEPS, np.sqrt(STEPS**2 + 2e-4).round(8), "x0"),
        (3.5 * STEPS, np.exp(3.5 * STEPS) + 5, "exp(x0)"),
        (np.exp(STEPS - 3), np.exp(STEPS - 3) ** 4 + 1, "x0**4"),
    ],
    ids=["kelvin", "steps", "exponential", "power"],
)
@pytest.mark.parametrize("order", [slice(None), np.random.default_rng(0).permutation(2000)])
def test_a_faint_term_is_not_excused_as_rounding(x, y, imitation, order):
    formula = qtorch.find_formula(x[order].round(10), y[order], seconds=1)
    assert not (formula.exact and formula.expression == sympy.sympify(imitation))


def test_a_nearly_constant_target_is_held_to_its_last_digits():
    speed = np.random.default_rng(0).uniform(0, 3e5, 500)
    formula = qtorch.find_formula(speed, 1 / np.sqrt(1 - (speed / 299_792_458) ** 2), seconds=1)
    assert not formula.exact or float(formula([2.4e8])[0]) == pytest.approx(1.668, abs=0.01)


@pytest.mark.parametrize("rows", [6, 8])
def test_a_line_through_a_few_rows(rows):
    formula = qtorch.find_formula(np.arange(1, rows + 1), 3 * np.arange(1, rows + 1) + 2)
    assert (formula.expression, formula.exact) == (sympy.sympify("3*x0 + 2"), True)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_plane_in_many_columns(noise):
    random = np.random.default_rng(0)
    x, slopes = random.uniform(1, 2, (600, 20)), random.uniform(1, 2, 20)
    formula = qtorch.find_formula(x, x @ slopes + 7 + random.normal(0, noise, 600), seconds=0.8)
    found = [float(formula.expression.coeff(symbol)) for symbol in formula.symbols]
    np.testing.assert_allclose(found, slopes, atol=noise + 1e-10)
    assert formula.exact == (not noise)
    assert not formula.expression.has(sympy.pi)


def test_a_column_of_two_values_is_a_category():
    x, y = table("3.71*b + 0.77", box("b"))
    x["a"] = np.arange(len(x)) % 2
    assert qtorch.find_formula(x, y + 1.234 * x.a).exact


def test_a_steep_exponential_is_not_taken_for_a_high_power():
    x, y = table("5e4*c**2*exp(-4200/t)", {"c": (0.5, 3), "t": (280, 360)}, rows=1000)
    noise = np.random.default_rng(0).normal(1, 0.02, len(y))
    (growth,) = qtorch.find_formula(x, y * noise, seconds=2).expression.atoms(sympy.exp)
    assert float(growth.exp * sympy.Symbol("t")) == pytest.approx(-4200, rel=0.01)


def test_a_pole_between_the_rows_under_noise():
    x = np.linspace(-5, 5, 400)
    noise = np.random.default_rng(0).normal(0, 0.01, 400)
    assert qtorch.find_formula(x, 3 / x + noise, seconds=2).expression == sympy.sympify("3/x0")


def test_thirty_years_of_seasons():
    days = np.arange(30 * 365)
    formula = qtorch.find_formula(days, 10 + 8 * np.sin(2 * np.pi * days / 365.25))
    assert formula.exact
    assert formula([40 * 365.25 + 365.25 / 4]) == pytest.approx(18)


def test_pi_is_known_in_float32():
    x = torch.linspace(-1, 1, 400, requires_grad=True)
    formula = qtorch.find_formula({"x": x}, torch.sin(torch.pi * x))
    assert (formula.expression, formula.exact) == (sympy.sympify("sin(pi*x)"), True)


def test_latex_keeps_names_apart_and_as_they_are():
    names = ["Tavg", "omega_0", "x1"]
    x = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (50, 3)), columns=names)
    assert qtorch.find_formula(x, x.prod(axis=1)).latex == r"y = \text{Tavg}\,\omega_{0}\,x_{1}"


def test_pure_noise_has_no_formula():
    random = np.random.default_rng(0)
    formula = qtorch.find_formula(
        random.uniform(1, 5, (500, 3)), random.normal(size=500), seconds=4
    )
    assert formula.expression.is_number
    assert not formula.exact
    assert formula.error == pytest.approx(1, abs=0.2)
    assert "No formula" in str(formula)


@pytest.mark.parametrize(
    ("periods", "year"),
    [
        ([0.241, 0.615, 1, 1.881, 11.86, 29.46, 84.01, 164.8], 1),
        ([87.97, 224.7, 365.26, 686.98, 4332.6, 10759, 30687, 60190], 365.25),
    ],
)
def test_eight_planets_give_the_third_law(periods, year):
    axes = [0.387, 0.723, 1, 1.524, 5.203, 9.537, 19.19, 30.07]
    coefficient, power = qtorch.find_formula({"a": axes}, periods).expression.as_coeff_Mul()
    assert power.base == sympy.Symbol("a")
    assert float(power.exp) == pytest.approx(1.5, abs=1e-3)
    assert float(coefficient) == pytest.approx(year, rel=0.002)


def test_the_time_limit_leaves_the_best_so_far(checks):
    x, y = table("Abs(sin(a*b)) + a", box("ab"))
    formula = qtorch.find_formula(x, y, seconds=1)
    assert len(checks) <= 1000
    assert not formula.exact
    assert formula.error == pytest.approx(np.std(formula(x) - y) / y.std(), rel=0.3)
    assert formula.error < 0.4


def test_an_interrupt_leaves_the_best_so_far(monkeypatch, checks):
    monotonic = clock.time.monotonic

    def interrupt_early():
        if len(checks) == 100:
            raise KeyboardInterrupt
        return monotonic()

    monkeypatch.setattr(clock.time, "monotonic", interrupt_early)
    formula = qtorch.find_formula(*table("a*b + log(a + b)", box("ab")))
    assert len(checks) == 100
    assert not formula.exact
    assert formula.error < 0.1


def test_the_bar_shows_the_best_so_far(monkeypatch):
    shown = []
    monkeypatch.setattr(tqdm, "set_description_str", lambda _, text, **__: shown.append(text))
    qtorch.find_formula(*table("Abs(sin(a*b)) + a", box("ab")), seconds=2, progress=True)
    assert any("a" in text for text in shown)


def test_a_seed_gives_one_result_and_leaves_global_generators_alone():
    x, y = table("Abs(sin(a*b)) + a", box("ab"))
    states = np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    first, second = (qtorch.find_formula(x, y, seconds=2, seed=3) for _ in range(2))
    assert (first.expression, first.error) == (second.expression, second.error)
    assert states == (np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


def test_a_trained_network_is_read_and_left_as_it_is(monkeypatch):
    x, y = table("exp(sin(pi*x) + y**2)", {"x": (-1, 1), "k": (2, 2), "y": (-1, 1)})
    model = qtorch.QSPKAN([3, 1, 1], mixing="edge", dtype=torch.float64)
    qtorch.training.solve(model, x.to_numpy(), y)
    before = pickle.dumps({name: value.tolist() for name, value in model.state_dict().items()})
    monkeypatch.setattr("qtorch.solver.formulas.mutations.Mutator.mutations", lambda *_: [])
    monkeypatch.setattr("qtorch.solver.formulas.from_network.small_networks", lambda *_: [])
    law = sympy.sympify("exp(sin(pi*x) + y**2)")
    assert qtorch.find_formula(x, y, network=model).expression == law
    assert qtorch.find_formula(x, network=model).expression == law
    assert before == pickle.dumps({n: value.tolist() for n, value in model.state_dict().items()})


def test_the_result_predicts_by_name_pickles_and_has_a_network():
    x, y = table("a**2/b", box("ab"))
    formula = pickle.loads(pickle.dumps(qtorch.find_formula(x, pd.Series(y, name="force"))))
    assert str(formula).startswith("force = a**2/b\nExact")
    assert formula.latex == r"\text{force} = \frac{a^{2}}{b}"
    np.testing.assert_allclose(formula(x[["b", "a"]].assign(note="text")), y)
    assert formula({"a": 3, "b": 2}) == formula([3, 2]) == 4.5
    assert formula.network.widths == [2, 1, 1]
    np.testing.assert_allclose(formula.network(torch.tensor(x.to_numpy())).detach()[:, 0], y, 1e-8)


def test_names_stay_text(tmp_path):
    names = [f"__import__('os').mkdir({str(tmp_path / 'ran')!r})", "pi", "a}$\\b", "lambda"]
    x = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (50, 4)), columns=names)
    formula = qtorch.find_formula(x, x.prod(axis=1))
    assert formula.expression == sympy.prod(map(sympy.Symbol, names))
    np.testing.assert_allclose(formula(x), x.prod(axis=1))
    assert r"\text{a\}\$ b}" in formula._repr_latex_()
    assert formula.network.in_features == 4
    assert not (tmp_path / "ran").exists()


def test_a_constant_target_is_its_own_formula():
    formula = qtorch.find_formula(np.arange(10), np.full(10, 2.5))
    assert (float(formula.expression), formula.exact, formula.error) == (2.5, True, 0)


ROWS = np.arange(20.0).reshape(10, 2)


@pytest.mark.parametrize(
    ("x", "y", "options", "error", "message"),
    [
        (ROWS, ROWS[:9, 0], {}, ValueError, "y has 9 rows, but x has 10"),
        (ROWS, ROWS, {}, ValueError, "each target in turn"),
        (ROWS[:5], ROWS[:5, 0], {}, ValueError, "at least 6 different rows"),
        (ROWS[:0], ROWS[:0, 0], {}, ValueError, "at least 6 different rows"),
        (np.ones((99, 2)), np.ones(99), {}, ValueError, "there are 1"),
        (
            np.where(ROWS == 7, np.nan, ROWS),
            ROWS[:, 0],
            {},
            ValueError,
            "'x1' of x is nan in row 3",
        ),
        ({"a": list("abcdefghij")}, ROWS[:, 0], {}, TypeError, "'a' of x must hold real numbers"),
        ({"a": [1, 2], "b": [1]}, ROWS[:, 0], {}, ValueError, "equal lengths"),
        (pd.DataFrame(ROWS, columns=["a", "a"]), ROWS[:, 0], {}, ValueError, "several columns"),
        (np.broadcast_to(0.0, (10**9, 65)), ROWS[:, 0], {}, ValueError, "more than 64 columns"),
        (np.ma.masked_equal(ROWS, 7), ROWS[:, 0], {}, ValueError, "nan in row 3"),
        (ROWS, "b", {}, ValueError, "the values themselves"),
        (ROWS, ROWS[:, 0], {"seconds": "3"}, ValueError, "seconds='3'"),
        (ROWS, None, {}, TypeError, "inputs and targets"),
        (ROWS, ROWS[:, 0], {"seconds": 0}, ValueError, "seconds=0"),
        (ROWS, ROWS[:, 0], {"network": torch.nn.Linear(2, 1)}, TypeError, "QSPKAN"),
        (ROWS, ROWS[:, 0], {"network": qtorch.QSPKAN([3, 1])}, ValueError, "needs 2 inputs"),
    ],
)
def test_bad_input_is_named(x, y, options, error, message):
    with pytest.raises(error, match=message):
        qtorch.find_formula(x, y, **options)
