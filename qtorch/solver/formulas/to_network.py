"""A formula laid out as a QSPKAN, with no fitting.

A function of one input or node is an activation, and a sum of activations is a node. A product is
the exponential of a sum of logarithms where those are smooth, and otherwise ((a+b)² - (a-b)²) / 4.
"""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

import numpy as np
import sympy
import torch
from scipy import fft
from sympy import Add, Dummy, Expr, Mul, Symbol

from qtorch.layers.qsp_kan import QSPKAN
from qtorch.maths.factorisation import Array
from qtorch.maths.phases import find_angles
from qtorch.solver.series_network import box_probes, centre_and_radius, chebyshev_points

_TOP_DEGREE = 1024
#: A logarithm that needs a higher degree than this is too near to its pole.
_LOGARITHM_DEGREE = 400
#: Errors of a series, relative to its activation's height on the rows.
_ROUNDING, _EXACT, _ROUGH = 1e-15, 1e-12, 1e-7


def network_of(expression: Expr, symbols: Sequence[Symbol], rows: Array) -> QSPKAN:
    """The per-edge float64 network that computes `expression` in the box around `rows`.

    Its inputs are `symbols`, which name the columns of `rows`. It warns if an activation has a
    kink or a pole among the rows, which no polynomial can follow.

    Examples:
        >>> m, g, z = symbols = sympy.symbols("m g z")
        >>> network = network_of(m * g * z, symbols, np.array([[1.0, 1, 1], [5, 5, 5]]))
        >>> network.widths, round(network(torch.tensor([2.0, 3, 4])).item(), 9)
        ([3, 1, 1], 24.0)
    """
    with np.errstate(all="ignore"):
        graph = _KANGraph(rows)
        renamed = expression.xreplace(dict(zip(symbols, graph.inputs, strict=True)))
        layers = [[graph.node(graph.as_sum(sympy.sympify(renamed, strict=True)))]]
        while graph.depths[layers[0][0]] > 1:
            layers.insert(0, list({p: None for node in layers[0] for p in graph.edges[node]}))
        return _to_qspkan(graph, [graph.inputs, *layers])


class _KANGraph:
    """A KAN's nodes as dummy symbols, so that the user's column names never reach `lambdify`."""

    def __init__(self, rows: Array) -> None:
        self.inputs = [Dummy(real=True) for _ in rows.T]
        centre, radius = centre_and_radius(rows.T)
        probes = box_probes(len(centre), 2048)
        probes = centre[:, None] + radius[:, None] * np.hstack([probes, np.sign(probes)])
        self.rows = len(rows)
        #: Each node on the rows, and then on the probes of their box.
        self.values = dict(zip(self.inputs, np.hstack([rows.T, probes]), strict=True))
        self.depths = dict.fromkeys(self.inputs, 0)
        self.sums: dict[Symbol, Expr] = {}
        self.edges: dict[Symbol, dict[Symbol, Expr]] = {}

    def as_sum(self, expression: Expr) -> Expr:
        """The expression as a sum of activations."""
        if len(expression.free_symbols) < 2:
            return expression
        if expression.is_Add:
            return Add(*map(self.as_sum, expression.args))
        if expression.is_Mul:
            constant, product = expression.as_independent(*expression.free_symbols)
            return _scaled(constant.evalf(17), self._product(product))
        if expression.is_Pow and all(part.free_symbols for part in expression.args):
            return sympy.exp(self.as_activation(expression.exp * sympy.log(expression.base)))
        return sympy.expand_log(expression.func(*map(self.as_activation, expression.args)))

    def as_activation(self, expression: Expr) -> Expr:
        """The expression as a function of one input or node."""
        total = self.as_sum(expression)
        return total if len(total.free_symbols) < 2 else self.node(total)

    def node(self, total: Expr) -> Symbol:
        """The shallowest node that holds a sum of activations."""
        edges = self._by_parent(Add.make_args(total), Add)
        depth = max(self.depths[parent] for parent in edges)
        slopes = {p: edges[p].diff(p) for p in edges if self.depths[p] == depth > 0}
        if not slopes or any(slope.free_symbols for slope in slopes.values()):
            return self._node_at_depth(total, depth + 1)
        # The deepest parents are only scaled, so their own terms can take their place.
        inner = [_scaled(slope, self.sums[parent]) for parent, slope in slopes.items()]
        return self.node(Add(total.subs(dict.fromkeys(slopes, 0)), *inner))

    def _node_at_depth(self, total: Expr, depth: int) -> Symbol:
        """A node at `depth`. Terms from shallower layers are carried to it as one partial sum."""
        for node, known in self.sums.items():
            if known == total and self.depths[node] == depth:
                return node
        edges = self._by_parent(Add.make_args(total), Add)
        if early := [edges.pop(p) for p in list(edges) if self.depths[p] < depth - 1]:
            partial_sum = self._node_at_depth(Add(*early), depth - 1)
            edges[partial_sum] = edges.get(partial_sum, 0) + partial_sum
        node = Dummy(real=True)
        self.sums[node], self.edges[node], self.depths[node] = total, edges, depth
        self.values[node] = sum(_function(f, p)(self.values[p]) for p, f in edges.items())
        return node

    def _product(self, product: Expr) -> Expr:
        factors = self._by_parent(map(self.as_activation, Mul.make_args(product)), Mul)
        logarithms: list[Expr] = []
        sign, others = 1, []
        for parent, factor in factors.items():
            own = -1 if _function(factor, parent)(self.values[parent][:1])[0] < 0 else 1
            logarithm = sympy.expand_log(sympy.log(own * factor))
            series = _series(logarithm, parent, self._range(parent, 1))
            if np.abs(series[_LOGARITHM_DEGREE:]).max() < _EXACT:
                sign, logarithms = sign * own, [*logarithms, logarithm]
            else:
                others.append(factor)
        if len(logarithms) > 1:
            others.append(sign * sympy.exp(self.as_activation(Add(*logarithms))))
        else:
            others = list(factors.values())
        while len(others) > 1:
            a, b, *others = sorted(others, key=lambda factor: self.depths[self._parent(factor)])
            # Factors of unlike sizes would lose the smaller one's digits.
            size_a, size_b = (self._height(factor, self._parent(factor)) for factor in (a, b))
            a, b = _scaled(1 / size_a, a), _scaled(1 / size_b, b)
            squares = self.node(a + b) ** 2 - self.node(a - b) ** 2
            others.append(self.node(_scaled(size_a * size_b / 4, squares)))
        return others[0]

    def _parent(self, activation: Expr) -> Symbol:
        return next(iter(activation.free_symbols), self.inputs[0])

    def _by_parent(self, parts: Iterable[Expr], join: Callable[..., Expr]) -> dict[Symbol, Expr]:
        """One activation for each input or node that these read. Constants join the deepest."""
        parts, groups = list(parts), defaultdict(list)
        read = [self._parent(part) for part in parts if part.free_symbols]
        deepest = max(read, key=self.depths.__getitem__, default=self.inputs[0])
        for part in parts:
            groups[next(iter(part.free_symbols), deepest)].append(part)
        return {parent: join(*group) for parent, group in groups.items()}

    def _height(self, activation: Expr, parent: Symbol) -> float:
        values = _function(activation, parent)(self.values[parent][: self.rows])
        return float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0

    def _range(self, node: Symbol, margins: int | None = None) -> Array:
        """The node's range on the rows or, given `margins`, on their box with that many margins."""
        values = self.values[node][: self.rows if margins is None else None]
        centre, radius = centre_and_radius(np.where(np.isfinite(values), values, values[0])[None])
        radius = np.maximum(radius, 1e-9 * abs(centre) + 1e-150)
        margin = np.clip(8 / self.rows, 0.004, 0.05)
        return np.asarray(centre + radius * (1 + (margins or 0) * margin) * [-1, 1])

    def domain(self, parent: Symbol, activations: list[Expr]) -> tuple[Array, float]:
        """The widest interval of `parent` on which its series stay accurate, and their error."""
        heights = [self._height(activation, parent) for activation in activations]

        def error(ends: Array) -> float:
            series = [
                _series(f, parent, ends) / h for f, h in zip(activations, heights, strict=True)
            ]
            sizes = np.abs(series).reshape(-1, 2 * _TOP_DEGREE).max(0, initial=0)
            return float(np.nan_to_num(sizes[_TOP_DEGREE:].max() + _ROUNDING * sizes.max(), nan=1))

        ends, box = self._range(parent), self._range(parent, 1)
        allowed = max(_EXACT, min(100 * error(ends), error(ends) + _ROUGH))
        for side, margins in itertools.product([0, 1], [1, 4]):
            wider = np.where(np.arange(2) == side, self._range(parent, margins), ends)
            ends = wider if error(wider) < allowed else ends
        # Where a pole lies in the box, bisection finds how near to it the series can go.
        box = np.array([min(ends[0], box[0]), max(ends[1], box[1])])
        if (box != ends).any():
            for _ in range(24):
                middle = (ends + box) / 2
                if error(middle) < allowed:
                    ends = middle
                else:
                    box = middle
        return ends, error(ends)


def _scaled(constant: Expr | float, total: Expr) -> Expr:
    return Add(*(constant * term for term in Add.make_args(total)))


@lru_cache(maxsize=256)
def _function(activation: Expr, parent: Symbol) -> Callable[[Array], Array]:
    function = sympy.lambdify(parent, activation, "numpy", docstring_limit=0)
    return lambda x: np.broadcast_to(function(x), x.shape).astype(float)


def _series(activation: Expr, parent: Symbol, ends: Array) -> Array:
    """Twice as many Chebyshev coefficients as can be used. The rest show the error."""
    points = chebyshev_points(2 * _TOP_DEGREE)
    series = fft.dct(_function(activation, parent)(ends.mean() + np.ptp(ends) / 2 * points))
    series[0] /= 2
    return np.asarray(series / len(points))


@torch.no_grad()
def _to_qspkan(graph: _KANGraph, layers: list[list[Symbol]]) -> QSPKAN:
    with torch.random.fork_rng(devices=[]):
        widths = [len(layer) for layer in layers]
        model = QSPKAN(widths, 1, mixing="edge", squash="clamp", dtype=torch.float64)
    # The output of the model's previous layer, times `weight` plus `bias`, is the value of a node.
    weight, bias, worst = np.ones(widths[0]), np.zeros(widths[0]), 0.0
    for parents, children, affine, layer in zip(
        layers, layers[1:], model.maps, model.layers, strict=False
    ):
        series = np.zeros((len(children), len(parents), _TOP_DEGREE + 1))
        for i, parent in enumerate(parents):
            edges = {j: graph.edges[child].get(parent) for j, child in enumerate(children)}
            edges = {j: activation for j, activation in edges.items() if activation is not None}
            ends, error = graph.domain(parent, list(edges.values()))
            worst, radius = max(worst, error), np.ptp(ends) / 2
            affine.weight[i], affine.bias[i] = weight[i] / radius, (bias[i] - ends.mean()) / radius
            for j, activation in edges.items():
                series[j, i] = np.nan_to_num(_series(activation, parent, ends)[: _TOP_DEGREE + 1])
        sizes = np.abs(series)
        needed = (sizes > _ROUNDING * sizes.sum(2, keepdims=True)).any((0, 1))
        layer.set_degree(int(np.flatnonzero(needed).max(initial=1)))
        bias, series[..., 0] = series[..., 0].sum(1), 0
        # A QSP response lies within ±1, and so does a series whose coefficients sum to less.
        heights = np.abs(series).sum(2).max(1) / 0.95 + 1e-300
        series = (series / heights[:, None, None])[..., : layer.degree + 1].reshape(layer.slots, -1)
        used = series.any(1)
        layer.angles.zero_()
        if used.any():
            layer.angles[torch.tensor(used)] = find_angles(series[used])
        weight = heights * len(parents)
    model.maps[-1].weight[0], model.maps[-1].bias[0] = weight[0], bias[0]
    if worst > _ROUGH:
        warnings.warn(
            "The formula has a kink or a pole in or near the range of the rows, or a column spans "
            "too many decades. Polynomials cannot follow that, so its network may be far off. "
            "Predict with the formula itself.",
            stacklevel=3,
        )
    return model
