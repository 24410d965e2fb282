"""A fit with its errors, and the order in which fits are preferred."""

from dataclasses import dataclass

from qtorch.maths.factorisation import Array
from qtorch.solver.coordinates import Coordinates
from qtorch.solver.series_network import Network
from qtorch.solver.subnetworks import Subnetwork

#: Scores within this factor are the same noise.
SAME_SCORE_RATIO = 1.05


def combined_error(error: float, posterior_error: float) -> float:
    """An error on the rows, raised by an estimate of that between or around them.

    The estimate counts most. It may be much the same for all fits, as when a column's levels are
    mere labels, and then the rows still decide.
    """
    return max(error, posterior_error**0.9 * error**0.1)


@dataclass(frozen=True)
class ScoredFit:
    """A fitted subnetwork, with errors in units of the targets' standard deviations.

    Attributes:
        error: The RMSE on the rows that it was fitted to.
        score: The RMSE on all rows, where fitted rows count as if each had been left out.
        trimmed_error: The score without the few rows, at the ends of a range, that can dominate it.
        posterior_error: The RMSE to expect between the levels of a grid, or zero without one.
        train: The mean square of each output on the training rows.
        validation: The same on the validation rows.
    """

    subnet: Subnetwork
    coords: Coordinates
    network: Network
    smoothing: float
    error: float
    score: float
    trimmed_error: float
    posterior_error: float
    train: Array
    validation: Array

    @property
    def degree(self) -> int:
        """The highest degree of a series."""
        return max(layer.count for layer in self.network) - 1

    @property
    def penalised_score(self) -> float:
        """The score by which fits are compared, with a penalty for high degree among good fits.

        A good fit errs mostly outside the fitted rows, and more so the higher its degree.
        """
        raised = min(self.score * max(1, self.degree / 16) ** 4, max(self.score, 1e-6))
        raised = combined_error(raised, self.posterior_error)
        # A root takes many gates, so it has to gain more than noise could give it.
        return raised * (SAME_SCORE_RATIO if self.coords.root else 1) + self.coords.expansion_error
