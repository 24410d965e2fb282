"""Angles as sums of multiples of a few terms, which is how a device's compiler sees them.

The terms are entries of the inputs and weights, and whatever is not linear in those. Torch works
them out and differentiates them, so only the sums are left to the device's gradients.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import TypeAlias

import numpy as np

from qtorch.ir.expressions import Node
from qtorch.ir.operations import ADD, CONSTANT, DIV, KEEP, MUL, SUB


class TermKind(Enum):
    """What the number in a term `(kind, number)` counts."""

    #: The term is 1.
    ONE = auto()
    #: The term is the value of this node.
    NODE = auto()
    #: The term is 1 while this basis is measured, and otherwise 0.
    BASIS = auto()
    #: The term is this one of the angles that prepare the initial amplitudes.
    STATE = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and terms are keys of dicts.


LinearForm: TypeAlias = dict[tuple[TermKind, int], float]
_ONE = (TermKind.ONE, 0)


def fixed(value: float) -> LinearForm:
    """The form of a number."""
    return {_ONE: value}


def scaled(form: LinearForm, factor: float) -> LinearForm:
    """A multiple of a form."""
    return {term: factor * multiple for term, multiple in form.items()} if factor else {}


def added(first: LinearForm, second: LinearForm) -> LinearForm:
    """The sum of two forms, without the terms that cancel."""
    total = first | {term: first.get(term, 0) + multiple for term, multiple in second.items()}
    return {term: multiple for term, multiple in total.items() if multiple}


def constant_of(form: LinearForm) -> float | None:
    """A form's value, if it has only one."""
    return form.get(_ONE, 0.0) if form.keys() <= {_ONE} else None


def linear_forms(nodes: Sequence[Node]) -> list[LinearForm]:
    """Each node as a linear form."""
    forms: list[LinearForm] = []
    for position, (operation, a, b, value) in enumerate(nodes):
        form: LinearForm = {(TermKind.NODE, position): 1.0}
        if operation is CONSTANT:
            form = fixed(value)
        elif operation in (ADD, SUB):
            form = added(forms[a], scaled(forms[b], 1 if operation is ADD else -1))
        elif operation in (MUL, DIV, KEEP):
            left, right = constant_of(forms[a]), constant_of(forms[b])
            if operation is MUL and right is not None:
                form = scaled(forms[a], right)
            elif left == 0 or (operation is MUL and left is not None):
                form = scaled(forms[b], left)
            elif right:
                form = scaled(forms[a], 1 / right if operation is DIV else 1)
        forms.append(form)
    return forms


def coefficients(forms: Sequence[LinearForm], kind: TermKind, numbers: Sequence[int]) -> np.ndarray:
    """How much of each of these terms each form has, `(forms, terms)`."""
    columns = {(kind, number): column for column, number in enumerate(numbers)}
    table = np.zeros((len(forms), len(numbers)))
    for row, form in zip(table, forms, strict=True):
        for term in form.keys() & columns.keys():
            row[columns[term]] = form[term]
    return table
