"""A fit with its errors, and the order in which fits are preferred."""

from dataclasses import dataclass

from qtorch.maths.factorisation import Array
from qtorch.solver.coordinates import Coordinates
from qtorch.solver.series_network import Network
from qtorch.solver.subnetworks import Subnetwork

#: Scores within this factor of each other differ only by noise.
SAME_SCORE_RATIO = 1.05


def combined_error(error: float, posterior_error: float) -> float:
    """The larger of the measured error and its weighted geometric mean with the posterior error.

    The posterior error has most of the weight. Where it is about the same for all fits, as when a
    column's levels are mere labels, the measured error still breaks the tie.
    """
    return max(error, posterior_error**0.9 * error**0.1)


@dataclass(frozen=True)
class ScoredFit:
    """A fitted subnetwork, with errors in units of the targets' standard deviations.

    Attributes:
        error: The RMSE on the rows that it was fitted to.
        score: The RMSE on all rows, with leave-one-out residuals for the fitted ones.
        trimmed_error: The score, capped at a multiple of the residuals' 95th percentile, so that
            a few rows at the ends of a range cannot dominate it.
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
        # Penalise fits with a final square root by 5%, since that layer needs a high degree.
        return raised * (SAME_SCORE_RATIO if self.coords.root else 1) + self.coords.expansion_error
