"""An observable as a sum of Pauli words, whose factors may be trainable."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pennylane as qml
import torch
from pennylane.pauli import PauliWord
from torch import Tensor

from qtorch.maths.float64 import in_float64
from qtorch.maths.paulis import pauli_words
from qtorch.tracing.pennylane.decomposition import Operator, fixed

#: A factor is a tensor if it may change between calls, and otherwise a number.
PauliSum: TypeAlias = dict[PauliWord, Any]

#: A matrix on n wires has 4^n words, in 3^n bases.
MAX_HERMITIAN_WIRES = 5


def pauli_sum(observable: Operator, is_variable: Callable[[object], bool]) -> PauliSum | None:
    """The words of an observable, or None if it has a part that is only known as a matrix.

    PennyLane's own `pauli_rep` is cached, and goes stale when a coefficient changes.
    """
    if not observable.num_params:
        return observable.pauli_rep
    if isinstance(observable, qml.ops.SProd):
        words, scale = pauli_sum(observable.base, is_variable), observable.scalar
        scale = scale if is_variable(scale) else fixed(scale, "an observable").item()
        return words and {word: times(scale, factor) for word, factor in words.items()}
    if isinstance(observable, qml.ops.Sum | qml.ops.Prod):
        parts: list[Any] = [pauli_sum(each, is_variable) for each in observable.operands]
        if None in parts:
            return None
        if isinstance(observable, qml.ops.Sum):
            return _collected(term for part in parts for term in part.items())
        return functools.reduce(_product, parts)
    if observable.pauli_rep is None:
        return None
    return qml.ops.functions.bind_new_parameters(observable, observable.data).pauli_rep


def times(a: Any, b: Any) -> Any:
    """A product that makes no torch call for a factor of 1, as most words have."""
    return a if not isinstance(b, Tensor) and b == 1 else a * b


def _collected(terms: Iterable[tuple[PauliWord, Any]]) -> PauliSum:
    words: PauliSum = {}
    for word, factor in terms:
        words[word] = words[word] + factor if word in words else factor
    return words


def _product(left: PauliSum, right: PauliSum) -> PauliSum:
    return _collected(
        (word, times(left[a] * right[b], phase))
        for a, b in itertools.product(left, right)
        for word, phase in (a @ b).items()
    )


def matrix_words(matrix: Tensor, wires: Sequence[Hashable]) -> PauliSum:
    """Re tr(P A) / 2^n for each word P. As in PennyLane, only A's Hermitian part counts."""
    size = 2 ** len(wires)
    paulis = pauli_words(size).reshape(size**2, -1)
    signs, entries = paulis.real, matrix.real.flatten()
    if matrix.is_complex():
        signs, entries = (
            np.hstack([signs, paulis.imag]),
            torch.cat([entries, matrix.imag.flatten()]),
        )
    # Each word has one entry in each row. Those with imaginary ones drop out of a real matrix.
    places = signs.nonzero()[1].reshape(-1, size)
    entries = in_float64(entries)
    scales = torch.tensor(signs[signs != 0].reshape(-1, size) / size, device=entries.device)
    factors = (entries[torch.tensor(places, device=entries.device)] * scales).sum(-1)
    letters = itertools.compress(itertools.product("IXYZ", repeat=len(wires)), map(np.any, signs))
    words = (PauliWord(dict(zip(wires, each, strict=True))) for each in letters)
    return dict(zip(words, factors.unbind(), strict=True))
