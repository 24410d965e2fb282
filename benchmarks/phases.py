"""`find_phases` beside nlft-qsp, on random polynomials of one parity under the direct signal."""

from collections.abc import Iterable
from functools import partial

from benchmarks.harness import Case


def polynomials(count, degree, peak):
    import numpy as np

    coefficients = np.random.default_rng(0).normal(size=(count, degree + 1))
    coefficients[:, 1 - degree % 2 :: 2] = 0
    heights = np.abs(np.fft.rfft(coefficients, 256 * degree).real).max(1, keepdims=True)
    return coefficients * (peak / heights)


def ours(*size):
    from qtorch import find_phases

    return partial(find_phases, polynomials(*size), signal="direct")


def nlft_qsp(*size):
    from nlft_qsp import ChebyshevQSPPhaseFactors

    rows = polynomials(*size).tolist()
    return lambda: [ChebyshevQSPPhaseFactors.solve(row).phi for row in rows]


def cases() -> Iterable[Case]:
    sizes = [(1, degree, 0.9) for degree in (20, 100, 1000)] + [(1, 1000, 0.999), (4096, 16, 0.9)]
    for count, degree, peak in sizes:
        yield Case(
            table="Phase finding",
            row=f"{count:,} of degree {degree:,}, peak {peak}",
            contenders={
                "qtorch": partial(ours, count, degree, peak),
                "nlft-qsp": partial(nlft_qsp, count, degree, peak),
            },
        )
