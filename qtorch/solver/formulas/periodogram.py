"""A least-squares periodogram over simple monomials, as no local fit finds a high frequency."""

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.monomials import Monomials
from qtorch.solver.formulas.tree import SIN, Factor, ProductTerm, constant, product_of

_MONOMIALS, _PROPOSED = 60, 2
#: The spacing of the frequencies. All are in radians per standard deviation of the argument.
_STEP = 0.4
#: The highest frequency of a monomial other than a single column.
_MAX_FOR_MONOMIAL = 13
#: Single columns divide the first range among them, but each gets at least the second.
_TOTAL_FOR_COLUMNS, _LEAST_FOR_COLUMN = 400, 40


class Periodogram:
    """Sines and cosines at many frequencies, in float32, which is plenty for an initial guess."""

    def __init__(self, monomials: Monomials) -> None:
        degrees, columns = np.abs(monomials.exponents).sum(1), monomials.exponents.shape[1]
        simplest = np.argsort(degrees + (monomials.exponents < 0).sum(1) / 2, kind="stable")
        self._arguments: list[ProductTerm] = []
        angles = []
        for index in simplest[1:_MONOMIALS]:
            values = monomials.values[index]
            is_column = monomials.exponents[index].max() == degrees[index] == 1
            highest = (
                max(_TOTAL_FOR_COLUMNS / columns, _LEAST_FOR_COLUMN)
                if is_column
                else _MAX_FOR_MONOMIAL
            )
            frequencies = np.arange(_STEP, highest, _STEP) / values.std()
            # Stop at the Nyquist frequency: on a grid, higher ones alias.
            gaps = np.diff(np.sort(values))
            spacing = gaps[gaps > 1e-9 * np.ptp(values)].min(initial=np.inf)
            frequencies = frequencies[: 1 + np.searchsorted(frequencies, np.pi / spacing)]
            self._arguments += [
                ProductTerm.of(frequency, monomials.exponents[index]) for frequency in frequencies
            ]
            angles.append(np.nan_to_num((frequencies[:, None] * values).astype(np.float32)))
        sines, cosines = (wave(np.concatenate(angles)) for wave in (np.sin, np.cos))
        self._waves = np.stack([sines, cosines])
        self._squares = np.stack([sines**2, sines * cosines])

    def best_sinusoids(self, sensitivity: Array, target: Array) -> list[ProductTerm]:
        """The terms a·sin(b·monomial + c) that best fit `target` when times `sensitivity`."""
        scale = np.abs(sensitivity).max() + 1e-300
        sensitivity, target = sensitivity / scale, target / scale
        weights = (sensitivity**2).astype(np.float32)
        sines, cosines = self._waves @ (sensitivity * target).astype(np.float32)
        sine_squares, mixed = self._squares @ weights
        ridge = 1e-3 * weights.sum()
        sine_squares, cosine_squares = sine_squares + ridge, weights.sum() - sine_squares + ridge
        determinant = sine_squares * cosine_squares - mixed**2
        a = (sines * cosine_squares - cosines * mixed) / determinant
        b = (cosines * sine_squares - sines * mixed) / determinant
        best: dict[tuple[float, ...], ProductTerm] = {}
        for index in np.argsort(-np.nan_to_num(a * sines + b * cosines))[:64]:
            argument = self._arguments[index]
            if argument.exponents not in best:
                columns = len(argument.exponents)
                phase = constant(float(np.arctan2(b[index], a[index])), columns)
                amplitude = float(np.hypot(a[index], b[index]))
                best[argument.exponents] = product_of(
                    amplitude, columns, Factor(SIN, (argument, phase))
                )
        return list(best.values())[:_PROPOSED]
