"""Putting a search's best fit into the model."""

import time
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import NamedTuple

from qtorch.layers.qsp_kan import QSPKAN
from qtorch.solver.continuation import Continuation, in_plain_inputs, tolerated
from qtorch.solver.corners import corner_error
from qtorch.solver.model_conversion import write_network
from qtorch.solver.scores import Fit, with_doubt
from qtorch.solver.search import CONTINUED_BELOW, Search
from qtorch.solver.series_network import Network, size, trimmed
from qtorch.solver.solve_data import Rows

#: The error that the arithmetic on a series of unit size leaves.
_ROUNDING = 1e-14


class _Written(NamedTuple):
    """A fit as a network of the plain inputs, and the model's errors once it holds that.

    Attributes:
        error: On the validation rows.
        beyond: The estimate for between and around the rows.
    """

    fit: Fit
    network: Network
    error: float
    beyond: float


class Outcome:
    """The model, as it was given and as the search has left it so far."""

    def __init__(self, model: QSPKAN, rows: Rows, search: Search) -> None:
        self.model, self.rows, self.search = model, rows, search
        self._least_degrees = [layer.degree for layer in model.layers]
        self._given, self._given_error = deepcopy(model.state_dict()), self._error()

    def write_draft(self) -> None:
        """Quickly write the best fit so far, if there is one and it beats the given model."""
        if self.search.best_by_degree:
            best = self.search.best
            if self._write(best, self._plain(best)) > self._given_error:
                self.model.load_state_dict(self._given)

    def write(self) -> float:
        """Write the best fit, and return the relative error to expect between and around the rows.

        Writing a fit into the model can lose accuracy, above all at a high degree in float32 or in
        a coherent network. If the best fit loses too much, whichever fit ends up best is written.
        """
        search, best = self.search, self.search.best
        others = self._forms(best)
        written = [next(others)]
        unsure = written[0].beyond > max(search.tolerance, written[0].error)
        if search.finished and unsure and (untangled := search.untangled()):
            written.append(next(self._forms(untangled)))
        expected = best.validation.mean() ** 0.5 + 50 * best.coords.loss
        enough = max(2 * expected, 10 * min(tolerated(best.score), 1e-7), search.tolerance)
        far = max(100 * enough, best.doubt)
        while not any(w.error <= enough and w.beyond <= far for w in written):
            if (form := next(others, None)) is None:
                break
            written.append(form)
        chosen = min(written, key=lambda form: with_doubt(form.error, form.beyond))
        if chosen is not written[-1]:
            self._write(chosen.fit, chosen.network)
        if not search.finished and chosen.error > self._given_error:
            # The search was cut short before it caught up with the given model.
            self.model.load_state_dict(self._given)
        return chosen.beyond

    def _forms(self, best: Fit) -> Iterator[_Written]:
        """Write this fit and then those of lower degree, each first as it best suits new rows."""
        search, continuation = self.search, self._continued(best)
        judge = corner_error(search, best, continuation)

        def written(fit: Fit, network: Network) -> _Written:
            error = self._write(fit, network)
            beyond = max(fit.doubt, judge(partial(self.rows.outputs, self.model)))
            return _Written(fit, network, error, beyond if fit is best else max(beyond, fit.score))

        lower = [fit for fit in search.best_by_degree.values() if fit.degree < best.degree]
        for fit in [best, *lower]:
            if fit is not best and time.monotonic() > search.deadline:
                return
            if own := continuation if fit is best else self._continued(fit):
                yield written(fit, own.expanded(search.max_degree))
            yield written(fit, self._plain(fit))

    def _plain(self, fit: Fit) -> Network:
        error = max(fit.error, _ROUNDING)
        network = trimmed(fit.network, error / 100)
        return in_plain_inputs(network, fit.coords, self.search.max_degree, error)

    def _continued(self, fit: Fit) -> Continuation | None:
        if fit.usual > CONTINUED_BELOW:
            return None
        x = self.rows.x[:, self.search.rows_of(fit)]
        # Noise averages out, so the activations are known better than any one row.
        noisy = self.search.at_noise_floor() and fit.error < 2 * self.search.best.error
        error = fit.error * (min(size(fit.network) / x.shape[1], 1) ** 0.5 / 2 if noisy else 1)
        return Continuation(fit.network, x, fit.coords, max(error, _ROUNDING))

    def _write(self, fit: Fit, network: Network) -> float:
        rows = self.rows
        if fit.coords.root:
            network = trimmed(fit.coords.root.after(network, rows.x), 0)
        network, x = fit.subnet.embed(network), rows.x[:, : self.search.training]
        error, units = fit.usual + fit.coords.loss, (rows.x_units, rows.y_units)
        write_network(self.model, network, x, *units, error, self._least_degrees)
        return self._error()

    def _error(self) -> float:
        return float(self.rows.mean_squares(self.model, *self.rows.checked).mean() ** 0.5)
