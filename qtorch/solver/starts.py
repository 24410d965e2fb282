"""The random networks from which the search starts."""

from typing import NamedTuple

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.marquardt import descend, initial_mse
from qtorch.solver.series_network import Network, apply, refit_ranges, size
from qtorch.solver.subnetworks import Subnetwork


class StartKind(NamedTuple):
    """How each subnetwork is started: from the best of `draws` results of `Subnetwork.draw`.

    With `additive`, the first hidden node starts as the best sum of functions of one input each.
    """

    degree: int
    smoothing: float
    decay: float = 0.3
    sparse: bool = False
    draws: int = 1
    additive: bool = False


#: Low degrees have the fewest local minima, but cannot follow a function that oscillates. No one
#: kind of start suits every formula, so rounds take these in turn.
START_KINDS = (
    StartKind(3, 1e-4),
    StartKind(5, 1e-2, sparse=True),
    StartKind(3, 1e-4, decay=0.8),
    StartKind(32, 1e-10, additive=True),
    StartKind(5, 1e-4),
    StartKind(12, 1e-6, decay=0.05, draws=32),
    StartKind(3, 1e-4, sparse=True),
    StartKind(5, 1e-1),
    StartKind(3, 1e-2, decay=0.8),
    StartKind(8, 1e-5, sparse=True),
)


def draw(
    subnet: Subnetwork,
    kind: StartKind,
    degree: int,
    x: Array,
    y: Array,
    random: np.random.Generator,
) -> Network:
    """A start of this kind, of at most `degree`, chosen on a few rows."""
    degree, rows = min(kind.degree, degree), x.shape[1]
    drawn = [subnet.draw(degree, kind.decay, kind.sparse, random) for _ in range(kind.draws)]
    drawn = [refit_ranges(network, x, keep_function=False) for network in drawn]
    if kind.additive and size(drawn[0]) <= rows:
        first, *rest = drawn[0]
        targets = np.r_[y[:1], apply(first, x)[1:]]
        start = [*descend([first], x, targets, 1, kind.smoothing).network]
        start += [layer.with_degree(min(degree, START_KINDS[0].degree)) for layer in rest]
        return refit_ranges(start, x, keep_function=False)
    if len(drawn) == 1 or size(drawn[0]) > rows:
        return drawn[0]
    return min(drawn, key=lambda network: initial_mse(network, x, y, kind.smoothing))
