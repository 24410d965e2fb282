"""Linear algebra on integers as vectors of bits, where XOR adds."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import xor


def is_odd(bits: int) -> int:
    """1 if an odd number of bits are set, and otherwise 0."""
    return bits.bit_count() & 1


class Span:
    """All sums of some vectors.

    Attributes:
        basis: The vectors that were independent of those before them, in order.
    """

    def __init__(self, vectors: Iterable[int] = ()) -> None:
        self.basis: list[int] = []
        #: By its bit length: a vector of the span, and its coordinates in the basis.
        self._by_length: dict[int, tuple[int, int]] = {}
        for vector in vectors:
            self.add(vector)

    def add(self, vector: int) -> None:
        """Extend the span to a vector."""
        rest, coordinates = self._reduced(vector)
        if rest:
            self._by_length[rest.bit_length()] = rest, coordinates | 1 << len(self.basis)
            self.basis.append(vector)

    def __contains__(self, vector: int) -> bool:
        return not self._reduced(vector)[0]

    def coordinates(self, vector: int) -> int:
        """A bit for each vector of the basis in the sum that gives this one."""
        return self._reduced(vector)[1]

    def ascending_basis(self) -> list[int]:
        """The basis of the smallest vectors, each with a highest bit that no other has."""
        basis: list[int] = []
        for vector, _ in sorted(self._by_length.values()):
            for smaller in basis:
                vector = min(vector, vector ^ smaller)
            basis.append(vector)
        return basis

    def is_orthogonal_to(self, vector: int) -> bool:
        """Whether the vector shares an even number of bits with each of the span's."""
        return not any((vector & each).bit_count() & 1 for each in self.basis)

    def _reduced(self, vector: int) -> tuple[int, int]:
        coordinates = 0
        while known := self._by_length.get(vector.bit_length()):
            vector, coordinates = vector ^ known[0], coordinates ^ known[1]
        return vector, coordinates


def parities(mask: int, vectors: Sequence[int]) -> int:
    """Bit k says whether vector k has an odd number of the mask's bits."""
    return sum(((mask & each).bit_count() & 1) << k for k, each in enumerate(vectors))


def split(vectors: Sequence[int], masks: Iterable[int]) -> tuple[list[int], list[int]]:
    """A basis of the same span in two parts, of which the second changes no mask's parity."""
    changing, keeping = [], list(vectors)
    for mask in masks:
        if pivot := next((each for each in keeping if is_odd(each & mask)), 0):
            changing.append(pivot)
            others = (each for each in keeping if each != pivot)
            keeping = [each ^ pivot if is_odd(each & mask) else each for each in others]
    return changing, keeping


def counting_steps(basis: Iterable[int]) -> list[int]:
    """What to XOR, by the lowest set bit of k, to get from the sum for k - 1 to that for k.

    A kernel's loop reads one entry more after its last sum, so there is a further 0.
    """
    return [*accumulate(basis, xor), 0]
