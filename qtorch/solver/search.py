"""The search: from each random start, raise the degree for as long as the error falls."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, cycle, product

import numpy as np
from numpy.typing import NDArray

from qtorch.maths.factorisation import Array
from qtorch.solver.coordinates import Coordinates
from qtorch.solver.marquardt import Descent, descend, initial_mse
from qtorch.solver.neighbours import Neighbours, between_levels
from qtorch.solver.posterior import posterior_error
from qtorch.solver.reweighting import reweighted_least_squares
from qtorch.solver.roots import SquareRoot
from qtorch.solver.scores import SAME_SCORE_RATIO, ScoredFit
from qtorch.solver.series_network import (
    Network,
    extreme_rows,
    node_values,
    refitted,
    size,
    truncated,
)
from qtorch.solver.starts import START_KINDS, StartKind, draw
from qtorch.solver.subnetworks import Subnetwork, subnetworks

#: The normal equations of this many coefficients take 128 MiB.
MOST_COEFFICIENTS = 4096
#: A Jacobian has at most this many entries, or twice as many rows as coefficients.
_MOST_ENTRIES = 1 << 22
_FEWEST_ROWS = 256
_DEGREES = (3, 5, 8, 12, 16, 22, 32, 45, 64, 90, 128)
#: The budget of multiplications for each round, and a step's fixed overhead in the same unit.
#: Work is counted, not timed, so that results do not depend on the machine's load.
_WORK_PER_ROUND, _STEP_OVERHEAD = 4e9, 1e7
#: A fit that scores below this counts as exact, and only a few more starts are made.
_EXACT = 1e-8
#: Below this score the activations are known well enough to be continued, from this many rows.
CONTINUATION_THRESHOLD, _SAMPLE_ROWS = 1e-4, 1536
#: A fit above `_LOW_DEGREE` is tried again in the other coordinates, from `_RESTART_DEGREE`.
_LOW_DEGREE, _RESTART_DEGREE = 22, 8
#: These rounds also start on the squares of the targets, while no fit is exact.
_SQUARED_ROUNDS = range(2, 14)
#: The search ends when this many starts have reached the same noise floor.
_CONFIRMATIONS = 3
#: Reweighting takes dozens of QR factorisations, so it is for at most this many coefficients.
_MOST_REWEIGHTED = 768


class _OutOfTime(Exception):
    pass


@dataclass
class NetworkSearch:
    """A search on `(features, rows)` data in random order, whose first `training` rows it fits."""

    x: Array
    y: Array
    training: int
    coordinate_systems: list[Coordinates]
    root: SquareRoot | None
    max_degree: int
    tolerance: float
    deadline: float
    random: np.random.Generator

    def __post_init__(self) -> None:
        self.best: ScoredFit
        self.best_by_degree: dict[int, ScoredFit] = {}
        self.steps = self.starts = 0
        self.work = 0.0
        self.finished = False
        self.sample = min(self.training, _SAMPLE_ROWS)
        self.top_degree = min(self.max_degree, _DEGREES[-1])
        self.neighbours = Neighbours(self.x)
        self._grid_probes = between_levels(self.x[:, : self.training], _FEWEST_ROWS)
        self._start_scores: list[float] = []
        self._noise_test: tuple[ScoredFit | None, bool] = None, False

    def run(
        self, whole: Network, restarts: int, trained: Network | None, on_stage: Callable[[], None]
    ) -> None:
        """Search the subnetworks of `whole`, beginning with the `trained` network, if any."""
        self._on_stage = on_stage
        # Starts on squared targets have their own generator, and leave the others' draws alone.
        (random_for_squares,) = self.random.spawn(1)
        with suppress(_OutOfTime):
            if trained:
                subnet = Subnetwork(whole, tuple(len(layer.mix) for layer in whole))
                self.starts += 1
                plain = Coordinates(np.zeros(len(self.x)))
                self._climb_degrees(
                    subnet, plain, subnet.restricted(trained), START_KINDS[0].smoothing
                )
            for round_number, kind, coords, subnet in self._starts(whole, restarts):
                if self.best_by_degree and self._has_done_enough(round_number, restarts):
                    break
                x, y = self._first_rows(coords, _FEWEST_ROWS)
                random = random_for_squares if coords.root else self.random
                network = draw(subnet, kind, self.top_degree, x, y, random)
                if size(network) <= MOST_COEFFICIENTS:
                    self.starts += 1
                    fit = self._climb_degrees(subnet, coords, network, kind.smoothing)
                    self._start_scores.append(fit.score)
            self._try_without_root()
            self._narrow()
            self._try_other_coordinates()
            self._polish()
            self._lower_first_degree()
            self.finished = True

    def reweighted(self) -> ScoredFit | None:
        """The best fit after reweighted least squares, or None if it does not apply or fails."""
        best, noise = self.best, self.best.error if self.at_noise_floor() else 0
        network = best.network
        if (
            best.trimmed_error > CONTINUATION_THRESHOLD
            or len(network) == 1
            or size(network) > _MOST_REWEIGHTED
        ):
            return None
        if not noise and best.error > 1e-11:
            # Errors that cancel between layers may have made up for too low a degree.
            degree = min(best.degree * 3 // 2, self.top_degree)
            network = [network[0], *(layer.with_degree(degree) for layer in network[1:])]
        rows = self.rows_of(best)
        x, y = best.coords(self.x[:, rows]), best.coords.targets(self.y[:, rows])
        descent = reweighted_least_squares(network, x, y, noise, self.deadline)
        descent = replace(descent, network=truncated(descent.network, 0))
        fit = self._scored(best.subnet, best.coords, best.smoothing, descent, rows)
        return fit if fit.trimmed_error < CONTINUATION_THRESHOLD else None

    def rows_of(self, fit: ScoredFit) -> NDArray[np.intp]:
        """Indices of enough training rows to determine all of the fit's activations."""
        wanted = min(_SAMPLE_ROWS, _MOST_ENTRIES // (size(fit.network) * len(self.y)))
        return self._rows(fit.network, fit.coords(self.x), max(wanted, _FEWEST_ROWS))

    def _starts(
        self, whole: Network, restarts: int
    ) -> Iterator[tuple[int, StartKind, Coordinates, Subnetwork]]:
        candidates = subnetworks(whole)
        rounds = zip(range(restarts + 1), cycle(product(START_KINDS, self.coordinate_systems)))
        for round_number, (kind, coords) in rounds:
            for subnet in candidates:
                # Without a hidden layer the problem is linear: one start in each system is enough.
                if round_number < len(self.coordinate_systems) or len(subnet.widths) > 1:
                    yield round_number, kind, coords, subnet
            if (
                not self.root
                or round_number not in _SQUARED_ROUNDS
                or kind.degree > _RESTART_DEGREE
            ):
                continue
            for subnet in candidates:
                if len(subnet.widths) < len(whole) and self.best.error > _EXACT:
                    yield round_number, kind, coords.with_root(self.root), subnet

    def _has_done_enough(self, round_number: int, restarts: int) -> bool:
        best = self.best
        if max(best.score, best.posterior_error) < max(_EXACT, 10 * self.tolerance):
            error = max(best.error, best.posterior_error / 10) + best.coords.expansion_error
            if error < self.tolerance:
                return True
            restarts //= 8
        elif best.score < _EXACT:
            restarts //= 3  # The fit interpolates, but the rows may be too few to determine it.
        elif round_number and self.at_noise_floor():
            equally_good = [s for s in self._start_scores if s < SAME_SCORE_RATIO * best.score]
            if len(equally_good) >= _CONFIRMATIONS:
                return True
            restarts //= 8
        # Every subnetwork gets its first start, unless the model is very large.
        budget = _WORK_PER_ROUND * (restarts + 1 if round_number else 100)
        return round_number > restarts or self.work > budget

    def at_noise_floor(self) -> bool:
        """Whether the best fit explains something, and leaves residuals that have no pattern."""
        best = self.best
        if self._noise_test[0] is not best:
            x, y = best.coords(self.neighbours.x), self.y[:, : self.neighbours.x.shape[1]]
            residuals = y - best.coords.restored(node_values(best.network, x)[-1])
            generalises = max(best.score, best.posterior_error) < min(1.3 * best.error, 0.9)
            self._noise_test = best, generalises and self.neighbours.is_noise(residuals)
        return self._noise_test[1]

    def _first_rows(self, coords: Coordinates, count: int) -> tuple[Array, Array]:
        count = min(count, self.training)
        return coords(self.x[:, :count]), coords.targets(self.y[:, :count])

    def _climb_degrees(
        self, subnet: Subnetwork, coords: Coordinates, network: Network, smoothing: float
    ) -> ScoredFit:
        """Raise the degree while errors fall as fast as they do on the way to an exact fit."""
        fit = best = self._stage(subnet, coords, network, smoothing, 30)
        first = True
        while fit.score > self.tolerance / 100 and fit.error > 5e-14:
            higher = self._raised(fit.network)
            if higher is None:
                break
            previous, fit = fit, self._stage(subnet, coords, higher, smoothing, 30)
            best = min(best, fit, key=lambda fit: max(fit.score, fit.posterior_error))
            high = fit.degree > 16
            if high and fit.score > 30 * previous.score:
                break
            if not first and not previous.error > fit.error * (4 if high else 2):
                break
            first = False
        return best

    def _try_without_root(self) -> None:
        """Refit a fit of the squares to the targets, as its last layer may take the root better."""
        best = self.best
        if best.coords.root:
            plain = next(
                c for c in self.coordinate_systems if c.curvatures is best.coords.curvatures
            )
            self._climb_degrees(best.subnet, plain, _lowered(best.network), best.smoothing)

    def _narrow(self) -> None:
        """Drop hidden nodes for as long as fewer fit as well.

        A narrow subnetwork can fail from its first start, and a wider one then finds the same
        function in two redundant branches.
        """
        position = 0
        while position < len(self.best.network) - 1:
            if self.best.subnet.widths[position] > 1 and (fit := self._narrower(position)):
                self.best = fit
            else:
                position += 1

    def _narrower(self, position: int) -> ScoredFit | None:
        """As good a fit with one node less: from the best without that node, or from new starts."""
        best = self.best
        exact = best.error < _EXACT and best.trimmed_error < CONTINUATION_THRESHOLD
        if not (exact or self.at_noise_floor()):
            return None
        x, y = self._first_rows(best.coords, _FEWEST_ROWS)
        low = _lowered(best.network)
        subnet, rest = min(
            (best.subnet.without(low, position, n) for n in range(best.subnet.widths[position])),
            key=lambda option: initial_mse(option[1], x, y, 1e-8),
        )
        kinds = [kind for kind in START_KINDS if kind.degree <= _RESTART_DEGREE]
        drawn = (draw(subnet, kind, self.top_degree, x, y, self.random) for kind in kinds)
        limit = self.work + _WORK_PER_ROUND
        for network in chain([rest], drawn):
            fit = self._climb_degrees(subnet, best.coords, network, START_KINDS[0].smoothing)
            allowed = max(best.score, best.posterior_error) * (10 if exact else SAME_SCORE_RATIO)
            close = fit.error < max(10 * best.error, self.tolerance / 10)
            if close and max(fit.score, fit.posterior_error) < max(allowed, _EXACT):
                return fit
            if self.work > limit:
                break
        return None

    def _try_other_coordinates(self) -> None:
        """Carry a fit of high degree to the other coordinates, where a lower one may do."""
        best = self.best
        if best.degree <= _LOW_DEGREE and not self.tolerance < best.score < CONTINUATION_THRESHOLD:
            return
        x = self.x[:, : self.sample]
        degree = min(_RESTART_DEGREE, self.top_degree)
        first, *rest = best.network
        rest = [layer.with_degree(degree) for layer in rest]
        for coords in self.coordinate_systems:
            if not np.array_equal(coords.curvatures, best.coords.curvatures):
                network = [refitted(first, best.coords(x), coords(x), degree), *rest]
                self._climb_degrees(
                    best.subnet,
                    coords.with_root(best.coords.root),
                    network,
                    START_KINDS[0].smoothing,
                )

    def _polish(self) -> None:
        """Give the best fit more rows and steps, and higher degrees until they stop helping."""
        fit = self.best
        network: Network | None = fit.network
        failures = 0
        while network and failures < 3 and self.best.error > self.tolerance / 10:
            best_score = self.best.penalised_score
            steps = int(np.clip(_WORK_PER_ROUND / (size(network) ** 2 * 200), 10, 300))
            fit = self._stage(fit.subnet, fit.coords, network, fit.smoothing, steps, every_row=True)
            failures = 0 if fit.penalised_score < 0.99 * best_score else failures + 1
            network = self._raised(fit.network)

    def _lower_first_degree(self) -> None:
        """Lower the first layer's degree as far as an exact fit allows.

        At high degrees, errors of an inner and an outer series can cancel at an isolated row.
        """
        best = self.best
        if best.score < self.tolerance / 10 or best.trimmed_error > CONTINUATION_THRESHOLD:
            return
        x, y = self._first_rows(best.coords, self.sample)
        for degree in (d for d in _DEGREES if d < best.degree):
            network = [refitted(best.network[0], x, x, degree), *best.network[1:]]
            if initial_mse(network, x, y, 1e-8) ** 0.5 < 10 * CONTINUATION_THRESHOLD:
                fit = self._stage(
                    best.subnet, best.coords, network, best.smoothing, 15, every_row=True
                )
                acceptable = max(best.score, min(10 * best.score, _EXACT / 10))
                if fit.score < acceptable or fit.error < 2 * best.error:
                    self.best = fit
                    self._polish()
                    return
        self.best = best

    def _raised(self, network: Network) -> Network | None:
        if min(layer.count for layer in network) > self.top_degree:
            return None
        ladder = [*(degree for degree in _DEGREES if degree < self.top_degree), self.top_degree]
        network = [
            a.with_degree(next((d for d in ladder if d >= a.count), self.top_degree))
            for a in network
        ]
        fits = size(network) <= min(MOST_COEFFICIENTS, len(self.y) * self.training)
        return network if fits else None

    def _stage(
        self,
        subnet: Subnetwork,
        coords: Coordinates,
        network: Network,
        smoothing: float,
        steps: int,
        every_row: bool = False,
    ) -> ScoredFit:
        """Run Levenberg-Marquardt at one degree, and record the fit if it is a best so far."""
        coefficients = size(network)
        wanted = max(_MOST_ENTRIES // coefficients, 2 * coefficients)
        if not every_row:
            wanted = min(wanted, max(_FEWEST_ROWS, 12 * coefficients))
        x, y = coords(self.x), coords.targets(self.y)
        rows = self._rows(network, x, max(wanted // len(y), 32))
        descent = descend(network, x[:, rows], y[:, rows], steps, smoothing, self.deadline)
        fit = self._scored(subnet, coords, smoothing, descent, rows)
        if not self.best_by_degree or fit.penalised_score < self.best.penalised_score:
            self.best = fit
        previous = self.best_by_degree.get(fit.degree)
        if previous is None or fit.penalised_score < previous.penalised_score:
            self.best_by_degree[fit.degree] = fit
        self._on_stage()
        if time.monotonic() > self.deadline:
            raise _OutOfTime
        return fit

    def _scored(
        self,
        subnet: Subnetwork,
        coords: Coordinates,
        smoothing: float,
        descent: Descent,
        rows: NDArray[np.intp],
    ) -> ScoredFit:
        self.steps += descent.steps
        self.work += descent.steps * (
            _STEP_OVERHEAD + size(descent.network) ** 2 * descent.loo_residuals.size
        )
        x, y = coords(self.x), coords.targets(self.y)
        outputs = coords.restored(node_values(descent.network, x)[-1])
        squares = np.nan_to_num((self.y - outputs) ** 2, nan=np.inf, posinf=np.inf)
        train, validation = (half.mean(1) for half in np.split(squares, [self.training], 1))
        error, loo_residuals = descent.error, descent.loo_residuals
        if coords.root:
            error = float(squares[:, rows].mean()) ** 0.5
            loo_residuals = self.y[:, rows] - coords.root(y[:, rows] - loo_residuals)
        squares[:, rows] = loo_residuals**2
        score = float(np.nan_to_num(squares.mean() ** 0.5, nan=np.inf))
        trimmed_error = min(score, 30 * float(np.quantile(squares, 0.95, method="lower")) ** 0.5)
        between_error = 0.0
        if self._grid_probes is not None:
            between_error = posterior_error(
                descent.network, x[:, rows], descent.error, coords(self._grid_probes)
            )
        return ScoredFit(
            subnet=subnet,
            coords=coords,
            network=descent.network,
            smoothing=smoothing,
            error=error,
            score=score,
            trimmed_error=trimmed_error,
            posterior_error=between_error,
            train=train,
            validation=validation,
        )

    def _rows(self, network: Network, x: Array, wanted: int) -> NDArray[np.intp]:
        """About `wanted` training rows, with those at the ends of every node's range among them."""
        if wanted >= self.training:
            return np.arange(self.training)
        nodes = np.concatenate(node_values(network[:-1], x[:, : self.training]))
        ends = max(1, wanted // (8 * len(nodes)))
        return np.union1d(np.arange(wanted * 3 // 4), extreme_rows(nodes, ends))


def _lowered(network: Network) -> Network:
    return [layer.with_degree(min(layer.count - 1, _RESTART_DEGREE)) for layer in network]
