"""`find_formula`: from raw rows to a checked formula."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from numbers import Real
from typing import cast

import numpy as np
import sympy
import torch
from threadpoolctl import threadpool_limits

from qtorch.checks import check_count
from qtorch.layers.qsp_kan import QSPKAN
from qtorch.maths.factorisation import Array
from qtorch.messages import counted
from qtorch.simulator.simd.jit import announced
from qtorch.solver.formulas import snapping
from qtorch.solver.formulas.clock import Clock
from qtorch.solver.formulas.data_precision import Indices, RecordedData
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.formula_search import FormulaSearch
from qtorch.solver.formulas.named_columns import Columns, as_numbers, named_columns
from qtorch.solver.formulas.result import Formula
from qtorch.solver.formulas.round_numbers import to_known_digits
from qtorch.solver.formulas.solution import Solution
from qtorch.solver.formulas.to_sympy import as_function, to_sympy
from qtorch.solver.formulas.tree import constant, sum_of
from qtorch.solver.formulas.weighted_rows import WeightedRows, likeliest_weights
from qtorch.solver.solve_data import predict

_MOST_COLUMNS, _FEWEST_ROWS = 64, 6
#: The search sees `_SEARCHED_ROWS` rows. Its result is refitted and scored on `_MOST_ROWS`.
_SEARCHED_ROWS, _MOST_ROWS = 1000, 20_000
_HELD_OUT_SHARE = 0.15
#: A network's errors are smooth, so its outputs are worth only this many independent rows.
_NETWORK_ROWS = 16


def find_formula(
    x: Columns,
    y: Columns | None = None,
    *,
    seconds: float = 30,
    seed: int = 0,
    network: QSPKAN | None = None,
    progress: bool | None = None,
) -> Formula:
    """Find the law behind a table, or its best short approximation.

    Formulas are grown as networks whose activations are matched to elementary functions. All
    constants are fitted together, and made round where the data allow. The search ends when a
    formula is exact or has reached the noise, when the time is up, or on Ctrl-C.

    Args:
        x: Up to 64 columns of numbers, in any units. A data frame or a dictionary names them,
            and those of an array or a tensor are x0, x1 and so on.
        y: One target for each row. With `network` it may be left out, for the network's outputs.
        seconds: The time limit.
        seed: Chooses the rows that are never fitted, and the networks' starts.
        network: A trained `QSPKAN` of the same columns, to read first. It is left as it is.
        progress: Whether to show a bar with the best formula so far. By default, a terminal or a
            notebook gets one.

    Examples:
        >>> length, g = np.random.default_rng(0).uniform(1, 10, (2, 300))
        >>> formula = find_formula({"l": length, "g": g}, 2 * np.pi * np.sqrt(length / g))
        >>> formula.expression, formula.exact
        (2*pi*sqrt(l)/sqrt(g), True)
    """
    if not (isinstance(seconds, Real) and 0 < float(seconds) < math.inf):
        raise ValueError(f"seconds={seconds!r} must be a time above zero, such as 30.")
    random = np.random.default_rng(check_count("seed", seed, 0))
    clock = Clock(seconds, progress)
    with threadpool_limits(1, "blas"), np.errstate(all="ignore"), clock.bar:
        names, target, inputs, targets = _checked(x, y, network)
        symbols = tuple(map(sympy.Symbol, names))
        fitted, held_out = _split(inputs, targets, random)
        data = RecordedData.of(inputs, targets)
        if y is None:
            data = replace(data, independent=_NETWORK_ROWS)
        search = FormulaSearch(data.take(fitted[:_SEARCHED_ROWS]), random, clock)
        clock.status = lambda: _progress_text(search.best, symbols) if search.best else ""
        _compile_kernels()
        clock.allow_half()
        with suppress(TimeoutError, KeyboardInterrupt):
            search.run(network)
        return _final_formula(search.best, data, fitted, held_out, symbols, target)


def _checked(
    x: Columns, y: Columns | None, network: QSPKAN | None
) -> tuple[list[str], str, Array, Array]:
    if (
        isinstance(x, torch.nn.Module)
        or isinstance(y, torch.nn.Module)
        or (y is None and network is None)
    ):
        raise TypeError("find_formula takes inputs and targets, or inputs and network=a QSPKAN.")
    if (len(x) if isinstance(x, dict) else math.prod(getattr(x, "shape", ())[1:])) > _MOST_COLUMNS:
        raise ValueError(
            f"x has more than {_MOST_COLUMNS} columns, the most that a formula may. Leave some out."
        )
    columns = named_columns(x, "x")
    names, inputs = list(columns), as_numbers(columns, "x")
    if network is not None:
        if not isinstance(network, QSPKAN):
            raise TypeError(f"network must be a qtorch.QSPKAN, but is a {type(network).__name__}.")
        if (network.in_features, network.out_features) != (len(inputs), 1):
            raise ValueError(
                f"network has widths {network.widths}, but needs {len(inputs)} inputs and 1 output."
            )
        if y is None:
            y = predict(network, inputs.T)
    columns = named_columns(cast(Columns, y), "y")
    targets = as_numbers(columns, "y")
    if len(targets) > 1:
        raise ValueError(f"y has {len(targets)} columns. Find a formula for each target in turn.")
    if targets.shape[1] != inputs.shape[1]:
        raise ValueError(
            f"y has {targets.shape[1]:,} rows, but x has {inputs.shape[1]:,} rows of "
            f"{len(inputs):,} columns. They need the same rows."
        )
    (target,) = columns
    return names, "f" if target in names else target, inputs, targets[0]


def _split(x: Array, y: Array, random: np.random.Generator) -> tuple[Indices, Indices]:
    """The rows to fit, with each column's extremes first, and the held-out rows."""
    drawn = random.permutation(len(y))[:_MOST_ROWS]
    if len(drawn):
        drawn = np.r_[x.argmin(1), x.argmax(1), np.abs(x).argmin(1), drawn]
    # Drop duplicates, since a held-out copy of a fitted row would leak.
    _, first = np.unique(np.c_[x[:, drawn].T, y[drawn]], return_index=True, axis=0)
    if len(first) < _FEWEST_ROWS:
        raise ValueError(
            f"A formula needs at least {_FEWEST_ROWS} different rows, but there are {len(first)}."
        )
    fitted, held_out = np.split(drawn[np.sort(first)], [-math.ceil(_HELD_OUT_SHARE * len(first))])
    return fitted, held_out


@cache
def _compile_kernels() -> None:
    rows = WeightedRows.of(np.ones((1, 1)), np.ones(1))
    flat = FlatFormula.of(sum_of(constant(1.0, 1)), rows)
    with announced():
        flat.fit(rows, 0)
        flat.linearised(rows)


@lru_cache(1)
def _progress_text(solution: Solution, symbols: tuple[sympy.Symbol, ...]) -> str:
    return str(to_sympy(solution.description.formula, solution.column_map, symbols).evalf(3))[:60]


def _final_formula(
    solution: Solution | None,
    data: RecordedData,
    fitted: Indices,
    held_out: Indices,
    symbols: tuple[sympy.Symbol, ...],
    target: str,
) -> Formula:
    """Refit on more rows, and score the SymPy expression itself, which is what the user gets."""
    x, y = data.x[:, fitted], data.y[fitted]
    result = partial(Formula, symbols=symbols, target=target, rows=x[:, :_SEARCHED_ROWS].T.copy())
    if not np.ptp(data.y):
        return result(sympy.Float(y[0]), exact=True, error=0.0)
    scale = float(np.abs(data.y).max())
    deviation = scale * float(np.std(y / scale))
    if solution is not None:
        rows = data.as_rows(solution.column_map @ x, y)
        rows = rows.weighted(likeliest_weights(y, solution(x)) / scale)
        formula = snapping.with_known_digits(solution.description.formula, rows)
        expression = to_sympy(formula, solution.column_map, symbols, solution.is_exact)
        function = as_function(expression, symbols)
        residual_norm, spread = (
            float(np.hypot.reduce(predicted - data.y[held_out], initial=0))
            for predicted in (function(data.x[:, held_out]), y.mean())
        )
        error = residual_norm / (spread or deviation)
        if error < 1 and not expression.is_number:
            # The check takes a pass for each column, so only exact solutions get it on every row.
            checked = data if solution.is_exact else data.take(slice(_MOST_ROWS))
            unexplained = checked.unexplained_rows(function, solution.term_sizes)
            if solution.is_exact and not len(unexplained):
                return result(expression, exact=True, error=error)
            return result(
                expression, exact=False, error=error, remark=_remark(unexplained, len(checked.y))
            )
    level = to_known_digits(float(y.mean()), deviation / len(y) ** 0.5)
    return result(sympy.Float(level), exact=False, error=1.0)


def _remark(unexplained: Indices, rows: int) -> str:
    """Why a formula that looks right is not called exact."""
    if not len(unexplained):
        return "It meets the rows, but they are too few or too coarse to prove it."
    if len(unexplained) <= max(rows / 100, 1):
        return f"It fails in only {counted(len(unexplained), 'row')}, from row {unexplained[0]} on."
    return ""
