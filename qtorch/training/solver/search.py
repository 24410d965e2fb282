"""The search: each start climbs through rising degrees for as long as that pays."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

import numpy as np
from numpy.typing import NDArray

from qtorch.maths.factorisation import Array
from qtorch.training.solver.marquardt import descend
from qtorch.training.solver.network import Network, apply, refit_ranges, size, with_degree
from qtorch.training.solver.parts import Part, parts

#: The normal equations of this many coefficients take 128 MiB.
MOST_COEFFICIENTS = 4096
#: A Jacobian has at most this many entries, or twice as many rows as coefficients.
_MOST_ENTRIES = 1 << 23
_DEGREES = (3, 5, 8, 12, 16, 22, 32, 45, 64, 90, 128, 180, 256)
#: Rounds of starts take these first degrees and smoothings in turn. Low degrees have the fewest
#: false minima, but see nothing of a function that oscillates.
_ROUNDS = ((3, 1e-4), (3, 1e-2), (5, 1e-4), (3, 1e-3), (8, 1e-5), (5, 1e-2), (12, 1e-6))
#: The multiplications that each allowed start adds to the budget, and those that a step's overhead
#: is worth. Work is counted, not timed, so that results do not depend on the machine's load.
_WORK_PER_START, _STEP_OVERHEAD = 6e9, 1e7


@dataclass(frozen=True)
class Fit:
    """A fitted part, with errors in units of the targets' standard deviations.

    Attributes:
        error: The RMSE on the rows that it was fitted to.
        score: The RMSE on all rows, where fitted rows count as if each had been left out.
        train: The mean square of each output on the training rows.
        validation: The same on the validation rows.
    """

    part: Part
    network: Network
    smoothing: float
    error: float
    score: float
    train: Array
    validation: Array

    @property
    def degree(self) -> int:
        """The degree of every series."""
        return self.network[0].count - 1


@dataclass
class Search:
    """A search on `(features, rows)` data in random order, whose first `training` rows it fits."""

    x: Array
    y: Array
    training: int
    max_degree: int
    tolerance: float
    random: np.random.Generator
    on_stage: Callable[["Search"], None]

    def __post_init__(self) -> None:
        self.best_by_degree: dict[int, Fit] = {}
        self.steps = self.starts = 0
        self.work = 0.0

    @property
    def best(self) -> Fit:
        """The fit with the lowest score so far."""
        return min(self.best_by_degree.values(), key=lambda fit: fit.score)

    def run(self, whole: Network, restarts: int, trained: Network | None) -> None:
        """Search the parts of `whole`, beginning with the `trained` network if there is one."""
        candidates = parts(whole)
        if trained:
            part = Part(whole, tuple(len(layer.mix) for layer in whole))
            self._climb(part, part.cut(trained), _ROUNDS[0][1])
        for turn in count():
            degree, smoothing = _ROUNDS[turn % len(_ROUNDS)]
            # Without a hidden layer the problem is linear, and a second start would repeat the first.
            tried = [part for part in candidates if turn == 0 or len(part.widths) > 1]
            for part in tried:
                if self._finished(turn, restarts):
                    tried = []
                    break
                network = part.draw(min(degree, self.max_degree), self.random)
                if size(network) <= MOST_COEFFICIENTS:
                    network = refit_ranges(network, self.x[:, : self.training], keep_function=False)
                    self._climb(part, network, smoothing)
            if not tried:
                break
        self._polish()

    def _finished(self, turn: int, restarts: int) -> bool:
        if not self.best_by_degree:
            return False
        best = self.best
        # A fit that meets its own rows to rounding has the right form; only more rows would help.
        exact = best.error < self.tolerance and best.score < 1e4 * self.tolerance
        allowed = restarts // 8 if best.score < 1e4 * self.tolerance else restarts
        spent = turn > allowed or (turn > 0 and self.work > (allowed + 1) * _WORK_PER_START)
        return best.score < self.tolerance or exact or spent

    def _climb(self, part: Part, network: Network, smoothing: float) -> None:
        """Raise the degree while errors fall as fast as they do on the way to an exact fit."""
        self.starts += 1
        fit = self._stage(part, network, smoothing, thorough=False)
        for stage in count(1):
            higher = self._raised(fit.network)
            if higher is None or fit.score < self.tolerance / 100 or fit.error < 1e-14:
                return
            previous, fit = fit, self._stage(part, higher, smoothing, thorough=False)
            gain = previous.error / fit.error if fit.error else np.inf
            if stage > 1 and not gain > (4 if fit.degree > 16 else 2):
                return

    def _polish(self) -> None:
        """Give the best fit more rows and steps, and higher degrees until two in a row fail."""
        fit = self.best
        network: Network | None = fit.network
        failures = 0
        while network and failures < 3 and self.best.score > self.tolerance:
            record = self.best.score
            fit = self._stage(fit.part, network, fit.smoothing, thorough=True)
            failures = 0 if fit.score < 0.99 * record else failures + 1
            network = self._raised(fit.network)

    def _raised(self, network: Network) -> Network | None:
        degree = network[0].count - 1
        if degree >= self.max_degree:
            return None
        higher = min(next((d for d in _DEGREES if d > degree), self.max_degree), self.max_degree)
        network = with_degree(network, higher)
        return (
            network
            if size(network) <= min(MOST_COEFFICIENTS, self.y[:, : self.training].size)
            else None
        )

    def _stage(self, part: Part, network: Network, smoothing: float, thorough: bool) -> Fit:
        coefficients, outputs = size(network), len(self.y)
        affordable = max(_MOST_ENTRIES // coefficients, 2 * coefficients)
        wanted = affordable if thorough else min(affordable, max(256, 12 * coefficients))
        rows = self._rows(network, max(wanted // outputs, 32))
        x, y = self.x[:, rows], self.y[:, rows]
        found = descend(network, x, y, 100 if thorough else 30, smoothing)
        self.steps += found.steps
        self.work += found.steps * (_STEP_OVERHEAD + coefficients**2 * y.size)
        outputs_found = self.x
        for layer in found.network:
            outputs_found = apply(layer, outputs_found)
        squares = np.nan_to_num((self.y - outputs_found) ** 2, nan=np.inf, posinf=np.inf)
        train, validation = (half.mean(1) for half in np.split(squares, [self.training], 1))
        squares[:, rows] = found.left_out**2
        score = float(np.nan_to_num(squares.mean() ** 0.5, nan=np.inf))
        fit = Fit(part, found.network, smoothing, found.error, score, train, validation)
        if fit.degree not in self.best_by_degree or score < self.best_by_degree[fit.degree].score:
            self.best_by_degree[fit.degree] = fit
        self.on_stage(self)
        return fit

    def _rows(self, network: Network, wanted: int) -> NDArray[np.intp]:
        """About `wanted` training rows, with those at the ends of every node's range among them."""
        if wanted >= self.training:
            return np.arange(self.training)
        values = [self.x[:, : self.training]]
        for layer in network[:-1]:
            values.append(apply(layer, values[-1]))
        nodes = np.concatenate(values)
        ends = max(1, wanted // (8 * len(nodes)))
        order = np.argpartition(nodes, [ends, -ends], axis=1)
        return np.unique(
            np.r_[: wanted * 3 // 4, order[:, :ends].ravel(), order[:, -ends:].ravel()]
        )
