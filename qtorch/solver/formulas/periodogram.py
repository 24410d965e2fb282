"""A periodogram over the simplest products of columns. No local fit finds a high frequency."""

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.monomials import Products
from qtorch.solver.formulas.tree import SIN, Factor, Term, constant

_PRODUCTS, _PROPOSED = 60, 2
#: Frequencies are in radians for a standard deviation of the argument. A product's reach the first
#: of these. The columns share the second, but each reaches the third.
_STEP, _OF_A_PRODUCT, _OF_ALL_COLUMNS, _OF_A_COLUMN = 0.4, 13, 400, 40


class Waves:
    """Sines and cosines at many frequencies, in float32, which is plenty for a start."""

    def __init__(self, products: Products) -> None:
        degrees, columns = np.abs(products.powers).sum(1), products.powers.shape[1]
        simplest = np.argsort(degrees + (products.powers < 0).sum(1) / 2, kind="stable")
        self._arguments: list[Term] = []
        angles = []
        for place in simplest[1:_PRODUCTS]:
            values = products.monomials[place]
            is_column = products.powers[place].max() == degrees[place] == 1
            highest = max(_OF_ALL_COLUMNS / columns, _OF_A_COLUMN) if is_column else _OF_A_PRODUCT
            gains = np.arange(_STEP, highest, _STEP) / values.std()
            # On a grid, a faster wave has the very values of a slower one.
            gaps = np.diff(np.sort(values))
            spacing = gaps[gaps > 1e-9 * np.ptp(values)].min(initial=np.inf)
            gains = gains[: 1 + np.searchsorted(gains, np.pi / spacing)]
            self._arguments += [Term.of(gain, products.powers[place]) for gain in gains]
            angles.append(np.nan_to_num((gains[:, None] * values).astype(np.float32)))
        sines, cosines = (wave(np.concatenate(angles)) for wave in (np.sin, np.cos))
        self._waves, self._squares = (
            np.stack([sines, cosines]),
            np.stack([sines**2, sines * cosines]),
        )

    def nearest(self, carrier: Array, target: Array) -> list[Term]:
        """The waves a·sin(b·product + c) whose products with `carrier` are nearest to `target`."""
        scale = np.abs(carrier).max() + 1e-300
        carrier, target = carrier / scale, target / scale
        weights = (carrier**2).astype(np.float32)
        sines, cosines = self._waves @ (carrier * target).astype(np.float32)
        sine_squares, mixed = self._squares @ weights
        ridge = 1e-3 * weights.sum()
        sine_squares, cosine_squares = sine_squares + ridge, weights.sum() - sine_squares + ridge
        determinant = sine_squares * cosine_squares - mixed**2
        a = (sines * cosine_squares - cosines * mixed) / determinant
        b = (cosines * sine_squares - sines * mixed) / determinant
        best: dict[tuple[float, ...], Term] = {}
        for place in np.argsort(-np.nan_to_num(a * sines + b * cosines))[:64]:
            argument = self._arguments[place]
            if argument.exponents not in best:
                columns = len(argument.exponents)
                phase = constant(float(np.arctan2(b[place], a[place])), columns)
                amplitude = float(np.hypot(a[place], b[place]))
                best[argument.exponents] = constant(
                    amplitude, columns, Factor(SIN, (argument, phase))
                )
        return list(best.values())[:_PROPOSED]
