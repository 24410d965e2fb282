"""The search: each start climbs through rising degrees for as long as that pays."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qtorch.maths.factorisation import Array
from qtorch.training.solver.marquardt import descend, first_error
from qtorch.training.solver.network import Network, apply, refit_ranges, size, with_degree
from qtorch.training.solver.parts import Part, parts

#: The normal equations of this many coefficients take 128 MiB.
MOST_COEFFICIENTS = 4096
#: A Jacobian has at most this many entries, or twice as many rows as coefficients.
_MOST_ENTRIES = 1 << 22
_FEWEST_ROWS = 256
_DEGREES = (3, 5, 8, 12, 16, 22, 32, 45, 64, 90, 128, 180, 256)
#: The multiplications that each allowed round adds to the budget, and those that a step's overhead
#: is worth. Work is counted, not timed, so that results do not depend on the machine's load.
_WORK_PER_ROUND, _STEP_OVERHEAD = 4e9, 1e7
#: Below this score a fit has the right form, or one as good, and few more starts are worth making.
_EXACT = 1e-8


class _Round(NamedTuple):
    """How one start is made for each part: the best of `draws` networks from `Part.draw`."""

    degree: int
    smoothing: float
    bend: float = 0.3
    sparse: bool = False
    draws: int = 1


#: Low degrees have the fewest false minima, but see nothing of a function that oscillates. No one
#: kind of start suits every formula, so rounds take these in turn.
_ROUNDS = (
    _Round(3, 1e-4),
    _Round(5, 1e-2, sparse=True),
    _Round(3, 1e-4, bend=0.8),
    _Round(5, 1e-4),
    _Round(12, 1e-6, bend=0.05, draws=32),
    _Round(3, 1e-4, sparse=True),
    _Round(5, 1e-1),
    _Round(3, 1e-2, bend=0.8),
    _Round(8, 1e-5, sparse=True),
)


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

    @property
    def rank(self) -> float:
        """The score, raised for a high degree once it is small.

        What is then left to go wrong is a new row past the fitted ones, where high degrees stray.
        """
        return min(self.score * max(1, self.degree / 16) ** 4, max(self.score, 1e-6))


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
        self.best: Fit
        self.best_by_degree: dict[int, Fit] = {}
        self.steps = self.starts = 0
        self.work = 0.0

    def run(self, whole: Network, restarts: int, trained: Network | None) -> None:
        """Search the parts of `whole`, beginning with the `trained` network if there is one."""
        if trained:
            part = Part(whole, tuple(len(layer.mix) for layer in whole))
            self._climb(part, part.cut(trained), _ROUNDS[0].smoothing)
        candidates = parts(whole)
        # Without a hidden layer the problem is linear, so one start is enough.
        starts = (
            (turn, kind, part)
            for turn, kind in zip(range(restarts + 1), cycle(_ROUNDS))
            for part in candidates
            if turn == 0 or len(part.widths) > 1
        )
        for turn, kind, part in starts:
            if self.best_by_degree and self._has_done_enough(turn, restarts):
                break
            network = self._draw(part, kind)
            if size(network) <= MOST_COEFFICIENTS:
                self._climb(part, network, kind.smoothing)
        self._polish()
        self._finish()

    def _has_done_enough(self, turn: int, restarts: int) -> bool:
        best = self.best
        if best.score < max(_EXACT, 10 * self.tolerance):
            if best.error < self.tolerance:
                return True
            restarts //= 8
        # The first round is owed to every part, unless the model is very large.
        return turn > restarts or self.work > _WORK_PER_ROUND * (restarts + 1 if turn else 100)

    def _draw(self, part: Part, kind: _Round) -> Network:
        rows = min(self.training, _FEWEST_ROWS)
        x, y = self.x[:, :rows], self.y[:, :rows]
        degree = min(kind.degree, self.max_degree)
        drawn = [part.draw(degree, kind.bend, kind.sparse, self.random) for _ in range(kind.draws)]
        drawn = [refit_ranges(network, x, keep_function=False) for network in drawn]
        if len(drawn) == 1 or size(drawn[0]) > rows:
            return drawn[0]
        return min(drawn, key=lambda network: first_error(network, x, y, kind.smoothing))

    def _climb(self, part: Part, network: Network, smoothing: float) -> None:
        """Raise the degree while errors fall as fast as they do on the way to an exact fit."""
        self.starts += 1
        fit = self._stage(part, network, smoothing, 30)
        first = True
        while fit.score > self.tolerance / 100 and fit.error > 5e-14:
            higher = self._raised(fit.network)
            if higher is None:
                return
            previous, fit = fit, self._stage(part, higher, smoothing, 30)
            high = fit.degree > 16
            if high and fit.score > 30 * previous.score:
                return
            if not first and not previous.error > fit.error * (4 if high else 2):
                return
            first = False

    def _polish(self) -> None:
        """Give the best fit more rows and steps, and higher degrees until they stop helping."""
        fit = self.best
        network: Network | None = fit.network
        failures = 0
        while network and failures < 3 and self.best.error > self.tolerance:
            record = self.best.rank
            steps = int(np.clip(_WORK_PER_ROUND / (size(network) ** 2 * 200), 10, 300))
            fit = self._stage(fit.part, network, fit.smoothing, steps, every_row=True)
            failures = 0 if fit.rank < 0.99 * record else failures + 1
            network = self._raised(fit.network)

    def _finish(self) -> None:
        """Give an exact fit spare degrees, which only the space beyond the rows needs."""
        best = self.best
        network = self._raised(best.network)
        if network and best.score < _EXACT:
            network = self._raised(network) or network
            fit = self._stage(best.part, network, best.smoothing, 0, every_row=True)
            harmless = fit.validation.sum() < max(100 * best.validation.sum(), 1e-24)
            self.best = fit if harmless else best

    def _raised(self, network: Network) -> Network | None:
        degree = network[0].count - 1
        if degree >= self.max_degree:
            return None
        network = with_degree(network, min([d for d in _DEGREES if d > degree] + [self.max_degree]))
        fits = size(network) <= min(MOST_COEFFICIENTS, len(self.y) * self.training)
        return network if fits else None

    def _stage(
        self, part: Part, network: Network, smoothing: float, steps: int, every_row: bool = False
    ) -> Fit:
        coefficients = size(network)
        wanted = max(_MOST_ENTRIES // coefficients, 2 * coefficients)
        if not every_row:
            wanted = min(wanted, max(_FEWEST_ROWS, 12 * coefficients))
        rows = self._rows(network, max(wanted // len(self.y), 32))
        found = descend(network, self.x[:, rows], self.y[:, rows], steps, smoothing)
        self.steps += found.steps
        self.work += found.steps * (_STEP_OVERHEAD + coefficients**2 * found.left_out.size)
        outputs = self.x
        for layer in found.network:
            outputs = apply(layer, outputs)
        squares = np.nan_to_num((self.y - outputs) ** 2, nan=np.inf, posinf=np.inf)
        train, validation = (half.mean(1) for half in np.split(squares, [self.training], 1))
        squares[:, rows] = found.left_out**2
        score = float(np.nan_to_num(squares.mean() ** 0.5, nan=np.inf))
        fit = Fit(part, found.network, smoothing, found.error, score, train, validation)
        if fit.degree not in self.best_by_degree or score < self.best_by_degree[fit.degree].score:
            self.best_by_degree[fit.degree] = fit
        self.best = min(self.best_by_degree.values(), key=lambda fit: fit.rank)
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
        return np.union1d(np.arange(wanted * 3 // 4), np.c_[order[:, :ends], order[:, -ends:]])
