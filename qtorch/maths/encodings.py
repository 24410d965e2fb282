"""How a feature enters a Fourier circuit, and the frequencies that follow.

See Sec. III of Kordzanganeh et al., https://arxiv.org/abs/2212.00736.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from qtorch.checks import check_choice
from qtorch.maths.parity import parity_signs

ENCODINGS = ("linear", "exponential", "ternary", "golomb")

#: The shortest rulers with 2, 4, 8 and 16 marks on which no distance occurs twice (App. D).
GOLOMB_RULERS = (
    (0, 1),
    (0, 1, 4, 6),
    (0, 1, 4, 9, 15, 22, 32, 34),
    (0, 1, 4, 11, 26, 32, 56, 68, 76, 115, 117, 134, 150, 163, 168, 177),
)

#: Past this, float64 rounds `scale * x` by more than a millionth of a radian.
MAX_SCALE = 2**32
MAX_FREQUENCIES = 2**24


class Term(NamedTuple):
    """The gate exp(-i scale x Z...Z / 2), with one Z for each of a feature's repeats in `slots`."""

    slots: tuple[int, ...]
    scale: float


def encoding_terms(encoding: str | Iterable[float], repeats: int) -> tuple[Term, ...]:
    """The gates that encode one feature.

    >>> [term.scale for term in encoding_terms("exponential", 4)]
    [1.0, 2.0, 4.0, 9.0]
    """
    if isinstance(encoding, str):
        check_choice("encoding", encoding, ENCODINGS)
        if encoding == "golomb":
            return _golomb_terms(repeats)
        encoding = map(partial(_scale, encoding, repeats), range(repeats))
    terms = []
    for slot, scale in enumerate(map(float, encoding)):
        if not 0 < abs(scale) <= MAX_SCALE:
            raise ValueError(
                f"Repeat {slot + 1} of the encoding has scale {scale:g}, but a scale must be "
                f"non-zero and at most {MAX_SCALE:,} in size. Use other scales or fewer repeats."
            )
        terms.append(Term((slot,), scale))
    return tuple(terms)


def wavenumbers(terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
    """Every difference of two eigenvalues of the generator, sorted, and how many pairs give it.

    >>> wavenumbers(encoding_terms("linear", 2))
    (array([-2., -1.,  0.,  1.,  2.]), array([1., 4., 6., 4., 1.]))
    """
    if any(len(term.slots) > 1 for term in terms):
        values = eigenvalues(terms)
        return _merged(np.subtract.outer(values, values), np.ones(values.size**2))
    # Terms on qubits of their own add their differences, so the 4^n pairs are never listed.
    differences, pairs = np.zeros(1), np.ones(1)
    for term in terms:
        if differences.size > MAX_FREQUENCIES:
            raise ValueError(
                f"This encoding has more than {MAX_FREQUENCIES:,} frequencies, too many to list. "
                "Use fewer repeats."
            )
        shifted = np.add.outer([-term.scale, 0, term.scale], differences)
        differences, pairs = _merged(shifted, np.outer([1, 2, 1], pairs))
    return differences, pairs


def eigenvalues(terms: Sequence[Term]) -> np.ndarray:
    """The diagonal of the generator G in S(x) = exp(-i G x), with slot 0 as the highest bit."""
    slots = 1 + max(max(term.slots) for term in terms)
    return sum((term.scale / 2 * _signs(term.slots, slots) for term in terms), np.zeros(2**slots))


def _scale(encoding: str, repeats: int, slot: int) -> int:
    if encoding == "linear":
        return 1
    if encoding == "ternary":
        return 3**slot
    # Eq. 6 would give a single repeat the scale 2, and so lose frequency 1.
    if repeats > 1 and slot == repeats - 1:
        return 2**slot + 1
    return 2**slot


def _golomb_terms(repeats: int) -> tuple[Term, ...]:
    """The ruler, as a diagonal matrix, expanded in products of Z."""
    if repeats > len(GOLOMB_RULERS):
        raise ValueError(
            f"encoding='golomb' has rulers for up to {len(GOLOMB_RULERS)} repeats, not {repeats}. "
            "Use fewer repeats, or encoding='ternary'."
        )
    ruler = np.array(GOLOMB_RULERS[repeats - 1])
    subsets = (tuple(s for s in range(repeats) if mask >> s & 1) for mask in range(1, len(ruler)))
    terms = (Term(slots, -2 * float(np.mean(ruler * _signs(slots, repeats)))) for slots in subsets)
    return tuple(term for term in terms if term.scale)


def _signs(slots: tuple[int, ...], count: int) -> np.ndarray:
    return parity_signs(sum(1 << (count - 1 - slot) for slot in slots), 2**count)


def _merged(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    # Rounding joins sums such as 0.1 + 0.2 and 0.3.
    _, first, group = np.unique(values.ravel().round(10), return_index=True, return_inverse=True)
    merged = values.ravel()[first]
    return np.where(abs(merged) < 1e-10, 0, merged), np.bincount(group, counts.ravel())
