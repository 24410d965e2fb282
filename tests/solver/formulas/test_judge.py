"""The benchmark's judge accepts a law in any form, and nothing else."""

import numpy as np
import pytest
import sympy

from benchmarks.laws import Law, laws
from benchmarks.laws_judge import Verdict, judge

LAW = Law("example", "2.37*a/(1+b**2)", "a:1:5 b:-1:2")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a/(1/2.37+b**2/2.37)", Verdict(True, True, True)),
        ("2.36*a**1.001/(0.99+b**2.0)", Verdict(False, True, True)),
        ("2.36*a/(0.99+b**2)+0.001*a+0.002*b+0.003", Verdict(False, True, False)),
        ("12*a/5/(1+b**2)", Verdict(False, False, True)),
        ("2.37*a*exp(-0.7*b**2)", Verdict(False, False, True)),
        ("2.37*(Abs(a-1)+1)/(1+b**2)", Verdict(False, False, True)),
        ("2.37*a/(1+sqrt(b)**4.5)", Verdict(False, False, True)),
        ("nan", Verdict(False, False, True)),
    ],
)
def test_verdicts(text, expected):
    assert judge(sympy.parse_expr(text), LAW) == expected


@pytest.mark.parametrize(("name", "count"), [("feynman", 50), ("other", 30)])
def test_each_law_uses_its_variables_and_is_finite_in_its_box(name, count):
    assert len({law.name for law in laws(name)}) == count
    for law in laws(name):
        assert law.expression.free_symbols == set(law.symbols)
        assert len(law.sample(200, np.random.default_rng(0))[1]) == 200
