"""Putting a search's best fit into the model."""

import time
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from qtorch.layers.qsp_kan import QSPKAN
from qtorch.solver.continuation import Continuation, in_linear_coordinates, tolerated_error
from qtorch.solver.corners import corner_error_estimator
from qtorch.solver.model_conversion import write_network
from qtorch.solver.scores import ScoredFit, combined_error
from qtorch.solver.search import CONTINUATION_THRESHOLD, NetworkSearch
from qtorch.solver.series_network import Network, size, truncated
from qtorch.solver.solve_data import SolveData

#: The error that the arithmetic on a series of unit size leaves.
_ROUNDING = 1e-14


class _WrittenFit(NamedTuple):
    """A fit as a network of the unmapped inputs, and the model's errors once it holds that.

    Attributes:
        error: The RMSE on the validation rows.
        off_sample_error: The estimated RMSE between and beyond the rows.
    """

    fit: ScoredFit
    network: Network
    error: float
    off_sample_error: float


class ModelWriter:
    """Writes fits into the model, and restores its first state if an unfinished fit is worse."""

    def __init__(self, model: QSPKAN, data: SolveData, search: NetworkSearch) -> None:
        self.model, self.data, self.search = model, data, search
        self._least_degrees = [layer.degree for layer in model.layers]
        self._given, self._given_error = deepcopy(model.state_dict()), self._error()

    def write_draft(self) -> None:
        """Quickly write the best fit so far, if there is one and it beats the given model."""
        if self.search.best_by_degree:
            best = self.search.best
            if self._write(best, self._without_continuation(best)) > self._given_error:
                self.model.load_state_dict(self._given)

    def write(self) -> float:
        """Write the best fit, and return the relative error to expect between and around the rows.

        Writing a fit into the model can lose accuracy, above all at a high degree in float32 or in
        a coherent network. If the best fit loses too much, whichever fit ends up best is written.
        """
        search, best = self.search, self.search.best
        others = self._write_each(best)
        written = [next(others)]
        uncertain = written[0].off_sample_error > max(search.tolerance, written[0].error)
        if search.finished and uncertain and (reweighted := search.reweighted()):
            written.append(next(self._write_each(reweighted)))
        expected = best.validation.mean() ** 0.5 + 50 * best.coords.expansion_error
        error_limit = max(
            2 * expected, 10 * min(tolerated_error(best.score), 1e-7), search.tolerance
        )
        off_sample_limit = max(100 * error_limit, best.posterior_error)
        while not any(
            w.error <= error_limit and w.off_sample_error <= off_sample_limit for w in written
        ):
            if (candidate := next(others, None)) is None:
                break
            written.append(candidate)
        chosen = min(written, key=lambda w: combined_error(w.error, w.off_sample_error))
        if chosen is not written[-1]:
            self._write(chosen.fit, chosen.network)
        if not search.finished and chosen.error > self._given_error:
            # The search was cut short before it caught up with the given model.
            self.model.load_state_dict(self._given)
        return chosen.off_sample_error

    def _write_each(self, best: ScoredFit) -> Iterator[_WrittenFit]:
        """Write `best` and then the fits of lower degree, with and then without continuation."""
        search, continuation = self.search, self._continued(best)
        corner_error = corner_error_estimator(search, best, continuation)

        def written(fit: ScoredFit, network: Network) -> _WrittenFit:
            error = self._write(fit, network)
            at_corners = corner_error(partial(self.data.outputs, self.model))
            off_sample_error = max(fit.posterior_error, at_corners)
            if fit is not best:
                off_sample_error = max(off_sample_error, fit.score)
            return _WrittenFit(fit, network, error, off_sample_error)

        lower = [fit for fit in search.best_by_degree.values() if fit.degree < best.degree]
        for fit in [best, *lower]:
            if fit is not best and time.monotonic() > search.deadline:
                return
            continued = continuation if fit is best else self._continued(fit)
            if continued is not None:
                yield written(fit, continued.expanded(search.max_degree))
            yield written(fit, self._without_continuation(fit))

    def _without_continuation(self, fit: ScoredFit) -> Network:
        error = max(fit.error, _ROUNDING)
        network = truncated(fit.network, error / 100)
        return in_linear_coordinates(network, fit.coords, self.search.max_degree, error)

    def _continued(self, fit: ScoredFit) -> Continuation | None:
        if fit.trimmed_error > CONTINUATION_THRESHOLD:
            return None
        x = self.data.x[:, self.search.rows_of(fit)]
        # Noise averages out, so the activations are known better than any one row.
        noisy = self.search.at_noise_floor() and fit.error < 2 * self.search.best.error
        error = fit.error * (min(size(fit.network) / x.shape[1], 1) ** 0.5 / 2 if noisy else 1)
        return Continuation(fit.network, x, fit.coords, max(error, _ROUNDING))

    def _write(self, fit: ScoredFit, network: Network) -> float:
        data = self.data
        if fit.coords.root:
            network = truncated(fit.coords.root.appended_to(network, data.x), 0)
        network, x = fit.subnet.embed(network), data.x[:, : self.search.training]
        error = fit.trimmed_error + fit.coords.expansion_error
        write_network(
            self.model, network, x, data.x_units, data.y_units, error, self._least_degrees
        )
        return self._error()

    def _error(self) -> float:
        return float(self.data.mean_squares(self.model, *self.data.validation_sample).mean() ** 0.5)
