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
#: The layers of the work array. For a term, INNER is the product of its factors and OWN that of its
#: columns. For a factor, they are its sum and the function of it. PULL is the derivative of the
#: weighted formula by a term, or by a factor's sum.
VALUE, INNER, OWN, PULL = range(4)
#: No law has a higher power, and fits that head there are imitating an exponential or a step.
_HIGHEST_POWER = 24


@cached
def evaluate(
    kinds: Integers, parents: Integers, numbers: Array, logs: Array, signs: Array, work: Array
) -> None:
    """Fill `work[:3]`, of shape `(4, nodes, rows)`, from the columns' log-sizes and signs."""
    rows = work.shape[2]
    for node in range(len(kinds)):
        for r in range(rows):
            work[INNER, node, r] = 1.0 if kinds[node] == TERM else 0.0
    for node in range(len(kinds) - 1, -1, -1):
        kind, number = kinds[node], numbers[node, 0]
        value, below, own = work[VALUE, node], work[INNER, node], work[OWN, node]
        parent = work[INNER, parents[node]]
        if kind == TERM:
            varies = False
            for r in range(rows):
                own[r], value[r] = 0.0, 1.0
            for column in range(len(logs)):
                exponent = numbers[node, column + 1]
                if exponent != 0:
                    varies = True
                    for r in range(rows):
                        own[r] += exponent * logs[column, r]
                    if exponent % 2 == 1:
                        for r in range(rows):
                            value[r] *= signs[column, r]
            for r in range(rows):
                own[r] = value[r] * np.exp(own[r]) if varies else 1.0
                value[r] = number * own[r] * below[r]
                parent[r] += value[r]
        else:
            for r in range(rows):
                own[r] = _function(kind, below[r])
                value[r] = _power(own[r], number)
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
    """After `evaluate`, fill `work[PULL]` and the derivatives by the flat indices `free`."""
    rows, width, entry = work.shape[2], numbers.shape[1], 0
    for node in range(len(kinds)):
        kind, parent, pull = kinds[node], parents[node], work[PULL, node]
        value, below, own = work[VALUE, node], work[INNER, node], work[OWN, node]
        for r in range(rows):
            pull[r] = work[PULL, parent, r] if node else weights[r]
        if kind != TERM and node:
            for r in range(rows):
                pull[r] *= numbers[parent, 0] * work[OWN, parent, r]
            for other in range(1, len(kinds)):
                if parents[other] == parent and other != node:
                    for r in range(rows):
                        pull[r] *= work[VALUE, other, r]
        while entry < len(free) and free[entry] // width == node:
            column, row = free[entry] % width - 1, jacobian[entry]
            entry += 1
            if column >= 0:
                for r in range(rows):
                    row[r] = pull[r] * value[r] * logs[column, r]
            elif kind == TERM:
                for r in range(rows):
                    row[r] = pull[r] * own[r] * below[r]
            else:
                # Only whole powers of a negative number exist, so such a power stays as it is.
                lowest = 1.0
                for r in range(rows):
                    lowest = min(lowest, own[r])
                for r in range(rows):
                    row[r] = pull[r] * value[r] * np.log(own[r] + 1e-300) if lowest >= 0 else 0.0
        if kind != TERM:
            power = numbers[node, 0]
            for r in range(rows):
                outer = 1.0 if power == 1 else power * value[r] / own[r]
                pull[r] *= outer * _slope(kind, below[r], own[r]) if outer == outer else 0.0


@partial(cached, fastmath={"reassoc", "contract"})
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for r in range(len(a)):
        total += a[r] * b[r]
    return total


@inner
def _factorise(curvature: Array, diagonal: Array, lower: Array) -> None:
    """The Cholesky factor of the sum."""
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
def _moved(start: float, step: float, scales_an_exponential: bool) -> float:
    """In c·exp(u), a step in u is undone by one in log c. So where u moves, c takes that step."""
    return start * np.exp(step / start) if scales_an_exponential and start else start + step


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
    velocity, bend = np.empty(count), np.empty(count)
    residual, other = np.empty(rows), np.empty(rows)
    scales = np.zeros(count, np.bool_)
    for i in range(count):
        for node in range(1, len(kinds)):
            if kinds[node] == EXP and free[i] == parents[node] * width:
                for other_number in free:
                    scales[i] |= other_number == (node + 1) * width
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
        reached = np.inf
        for _ in range(7):
            for i in range(count):
                # The exponents of a small term hardly matter, and would take huge steps.
                leash = 1e-3 * error if free[i] % width else 1e-300
                diagonal[i] = damping * curvature[i, i] + leash
            _factorise(curvature, diagonal, lower)
            _solve(lower, jacobian, residual, velocity)
            for i in range(count):
                flat[free[i]], bend[i] = _moved(start[i], velocity[i] / 10, scales[i]), 0.0
            # Below this error, the finite difference would measure nothing but rounding.
            if error > 1e-20 * rows:
                evaluate(kinds, parents, numbers, logs, signs, work)
                for r in range(rows):
                    other[r] = 100 * (residual[r] - weights[r] * (y[r] - outputs[r]))
                for i in range(count):
                    for r in range(rows):
                        other[r] -= 10 * velocity[i] * jacobian[i, r]
                _solve(lower, jacobian, other, bend)
            excess, wild = 0.0, False
            for i in range(count):
                flat[free[i]] = _moved(start[i], velocity[i] - bend[i], scales[i])
                excess += curvature[i, i] * (bend[i] ** 2 - velocity[i] ** 2)
                is_power = free[i] % width > 0 or kinds[free[i] // width] != TERM
                wild |= is_power and abs(flat[free[i]]) > _HIGHEST_POWER
            if excess < 0 and not wild:
                evaluate(kinds, parents, numbers, logs, signs, work)
                for r in range(rows):
                    other[r] = weights[r] * (y[r] - outputs[r])
                reached = _dot(other, other)
                if reached < error:
                    break
            damping *= 10
        if not reached < error:
            for i in range(count):
                flat[free[i]] = start[i]
            break
        stalls = stalls + 1 if reached > (1 - 0.3 / rows) * error else 0
        error, damping, residual, other = reached, max(damping / 8, 1e-15), other, residual
        if stalls == 2:
            break
    return np.sqrt(error / rows)
