"""A formula's values, derivatives and least-squares fit, compiled.

A formula arrives as arrays with one entry for each node, parents first. `numbers[node]` holds a
term's coefficient and exponents, or a factor's power. A search makes thousands of fits a second on
a hundred rows, where NumPy's overhead would be most of the time.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from qtorch.maths.factorisation import Array
from qtorch.simulator.simd.jit import cached, inner
from qtorch.solver.formulas.tree import ASIN, ATAN, COS, EXP, IDENTITY, LOG, SIN, TAN, TANH

Integers = NDArray[np.int64]

TERM = -1
#: The first axis of the work array. For a term, CHILDREN is the product of its factors and LOCAL is
#: its monomial. For a factor, CHILDREN is the sum of its terms and LOCAL the function of that sum.
#: ADJOINT is the derivative of the weighted formula with respect to a term, or to a factor's sum.
VALUE, CHILDREN, LOCAL, ADJOINT = range(4)
#: No law has a higher power, and fits that head there are imitating an exponential or a step.
_HIGHEST_POWER = 24


@cached
def evaluate(
    kinds: Integers, parents: Integers, numbers: Array, logs: Array, signs: Array, work: Array
) -> None:
    """Fill `work[:3]`, of shape `(4, nodes, rows)`, from the columns' log-magnitudes and signs."""
    rows = work.shape[2]
    for node in range(len(kinds)):
        for r in range(rows):
            work[CHILDREN, node, r] = 1.0 if kinds[node] == TERM else 0.0
    for node in range(len(kinds) - 1, -1, -1):
        kind, number = kinds[node], numbers[node, 0]
        value, children, local = work[VALUE, node], work[CHILDREN, node], work[LOCAL, node]
        parent = work[CHILDREN, parents[node]]
        if kind == TERM:
            varies = False
            for r in range(rows):
                local[r], value[r] = 0.0, 1.0
            for column in range(len(logs)):
                exponent = numbers[node, column + 1]
                if exponent != 0:
                    varies = True
                    for r in range(rows):
                        local[r] += exponent * logs[column, r]
                    if exponent % 2 == 1:
                        for r in range(rows):
                            value[r] *= signs[column, r]
            for r in range(rows):
                local[r] = value[r] * np.exp(local[r]) if varies else 1.0
                value[r] = number * local[r] * children[r]
                parent[r] += value[r]
        else:
            for r in range(rows):
                local[r] = _function(kind, children[r])
                value[r] = _power(local[r], number)
                if node:
                    parent[r] *= value[r]


@inner
def _function(kind: int, u: float) -> float:
    if kind == IDENTITY:
        return u
    if kind == EXP:
        return np.exp(u)
    if kind == LOG:
        return np.log(u)
    if kind == SIN:
        return np.sin(u)
    if kind == COS:
        return np.cos(u)
    if kind == TANH:
        return np.tanh(u)
    if kind == ASIN:
        return np.arcsin(u)
    return np.arctan(u) if kind == ATAN else np.tan(u)


@inner
def _power(base: float, power: float) -> float:
    if power == 1 or power == 2:
        return base if power == 1 else base * base
    return 1 / base if power == -1 else base**power


@inner
def _slope(kind: int, u: float, value: float) -> float:
    if kind == IDENTITY:
        return 1.0
    if kind == EXP:
        return value
    if kind == LOG:
        return 1 / u
    if kind == SIN:
        return np.cos(u)
    if kind == COS:
        return -np.sin(u)
    if kind == TANH:
        return 1 - value * value
    if kind == ASIN:
        return 1 / np.sqrt(1 - u * u)
    return 1 + value * value if kind == TAN else 1 / (1 + u * u)


@cached
def differentiate(
    kinds: Integers,
    parents: Integers,
    numbers: Array,
    free: Integers,
    logs: Array,
    weights: Array,
    work: Array,
    jacobian: Array,
) -> None:
    """After `evaluate`, fill `work[ADJOINT]` and the Jacobian for the flat indices `free`."""
    rows, width, entry = work.shape[2], numbers.shape[1], 0
    for node in range(len(kinds)):
        kind, parent, adjoint = kinds[node], parents[node], work[ADJOINT, node]
        value, children, local = work[VALUE, node], work[CHILDREN, node], work[LOCAL, node]
        for r in range(rows):
            adjoint[r] = work[ADJOINT, parent, r] if node else weights[r]
        if kind != TERM and node:
            for r in range(rows):
                adjoint[r] *= numbers[parent, 0] * work[LOCAL, parent, r]
            for sibling in range(1, len(kinds)):
                if parents[sibling] == parent and sibling != node:
                    for r in range(rows):
                        adjoint[r] *= work[VALUE, sibling, r]
        while entry < len(free) and free[entry] // width == node:
            column, row = free[entry] % width - 1, jacobian[entry]
            entry += 1
            if column >= 0:
                for r in range(rows):
                    row[r] = adjoint[r] * value[r] * logs[column, r]
            elif kind == TERM:
                for r in range(rows):
                    row[r] = adjoint[r] * local[r] * children[r]
            else:
                # Only whole powers of a negative number exist, so such a power stays as it is.
                lowest = 1.0
                for r in range(rows):
                    lowest = min(lowest, local[r])
                for r in range(rows):
                    row[r] = (
                        adjoint[r] * value[r] * np.log(local[r] + 1e-300) if lowest >= 0 else 0.0
                    )
        if kind != TERM:
            power = numbers[node, 0]
            for r in range(rows):
                outer = 1.0 if power == 1 else power * value[r] / local[r]
                adjoint[r] *= outer * _slope(kind, children[r], local[r]) if outer == outer else 0.0


@partial(cached, fastmath={"reassoc", "contract"})
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for r in range(len(a)):
        total += a[r] * b[r]
    return total


@inner
def _factorise(curvature: Array, diagonal: Array, lower: Array) -> None:
    """Fill `lower` with the Cholesky factor of curvature + diag(diagonal)."""
    for i in range(len(lower)):
        for j in range(i + 1):
            rest = curvature[i, j] - _dot(lower[i, :j], lower[j, :j])
            lower[i, j] = np.sqrt(rest + diagonal[i]) if i == j else rest / lower[j, j]


@inner
def _solve(lower: Array, jacobian: Array, residual: Array, step: Array) -> None:
    for i in range(len(step)):
        step[i] = (_dot(jacobian[i], residual) - _dot(lower[i, :i], step[:i])) / lower[i, i]
    for i in range(len(step) - 1, -1, -1):
        step[i] /= lower[i, i]
        for j in range(i):
            step[j] -= lower[i, j] * step[i]


@inner
def _moved(start: float, step: float, in_log_space: bool) -> float:
    """A number after a step. The c of c·exp(u) steps in log c, where it is linear against u."""
    return start * np.exp(step / start) if in_log_space and start else start + step


@cached
def descend(
    kinds: Integers,
    parents: Integers,
    numbers: Array,
    free: Integers,
    logs: Array,
    signs: Array,
    y: Array,
    weights: Array,
    steps: int,
) -> float:
    """Levenberg-Marquardt with geodesic acceleration, in place. Returns the weighted RMS error."""
    rows, count, width = len(y), len(free), numbers.shape[1]
    work, jacobian = np.empty((4, len(kinds), rows)), np.empty((count, rows))
    curvature, lower = np.empty((count, count)), np.empty((count, count))
    start, diagonal = np.empty(count), np.empty(count)
    velocity, acceleration = np.empty(count), np.empty(count)
    residual, trial_residual = np.empty(rows), np.empty(rows)
    in_log_space = np.zeros(count, np.bool_)
    for i in range(count):
        for node in range(1, len(kinds)):
            if kinds[node] == EXP and free[i] == parents[node] * width:
                for other_number in free:
                    in_log_space[i] |= other_number == (node + 1) * width
    flat, outputs = numbers.reshape(numbers.size), work[VALUE, 0]
    evaluate(kinds, parents, numbers, logs, signs, work)
    for r in range(rows):
        residual[r] = weights[r] * (y[r] - outputs[r])
    error, stalls, scale = _dot(residual, residual), 0, 1e-300
    for r in range(rows):
        scale += (weights[r] * y[r]) ** 2
    damping = max(min(1e-4, 1e3 * error / scale), 1e-15)
    if not error < np.inf:
        return np.inf
    for _ in range(steps):
        differentiate(kinds, parents, numbers, free, logs, weights, work, jacobian)
        for i in range(count):
            start[i] = flat[free[i]]
            for j in range(i + 1):
                curvature[i, j] = _dot(jacobian[i], jacobian[j])
        trial_error = np.inf
        for _ in range(7):
            for i in range(count):
                # The exponents of a small term hardly matter, and would take huge steps.
                ridge = 1e-3 * error if free[i] % width else 1e-300
                diagonal[i] = damping * curvature[i, i] + ridge
            _factorise(curvature, diagonal, lower)
            _solve(lower, jacobian, residual, velocity)
            for i in range(count):
                flat[free[i]], acceleration[i] = (
                    _moved(start[i], velocity[i] / 10, in_log_space[i]),
                    0.0,
                )
            # Below this error, the finite difference would measure nothing but rounding.
            if error > 1e-20 * rows:
                evaluate(kinds, parents, numbers, logs, signs, work)
                for r in range(rows):
                    trial_residual[r] = 100 * (residual[r] - weights[r] * (y[r] - outputs[r]))
                for i in range(count):
                    for r in range(rows):
                        trial_residual[r] -= 10 * velocity[i] * jacobian[i, r]
                _solve(lower, jacobian, trial_residual, acceleration)
            excess, power_too_high = 0.0, False
            for i in range(count):
                flat[free[i]] = _moved(start[i], velocity[i] - acceleration[i], in_log_space[i])
                excess += curvature[i, i] * (acceleration[i] ** 2 - velocity[i] ** 2)
                is_power = free[i] % width > 0 or kinds[free[i] // width] != TERM
                power_too_high |= is_power and abs(flat[free[i]]) > _HIGHEST_POWER
            if excess < 0 and not power_too_high:
                evaluate(kinds, parents, numbers, logs, signs, work)
                for r in range(rows):
                    trial_residual[r] = weights[r] * (y[r] - outputs[r])
                trial_error = _dot(trial_residual, trial_residual)
                if trial_error < error:
                    break
            damping *= 10
        if not trial_error < error:
            for i in range(count):
                flat[free[i]] = start[i]
            break
        stalls = stalls + 1 if trial_error > (1 - 0.3 / rows) * error else 0
        error, damping, residual, trial_residual = (
            trial_error,
            max(damping / 8, 1e-15),
            trial_residual,
            residual,
        )
        if stalls == 2:
            break
    return np.sqrt(error / rows)
