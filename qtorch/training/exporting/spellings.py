"""The ways to write a column's categories, as regular expressions.

ONNX cannot rewrite text, so it cannot reduce a cell to its key as `Categories` and `recode` do.
ONNX can match text, so each expression comes with a sample cell, which is encoded in its stead.
"""

import unicodedata

import numpy as np

from qtorch.training.tables.cells import MISSING_TEXT, category_key
from qtorch.training.tables.encoders import BOOLEAN_SPELLINGS
from qtorch.training.tables.numbers import as_number

_BLANK = r"[\s\pZ]"


def spellings(labels: list[str], marks: list[str]) -> dict[str, str]:
    """Expressions in the order to try them, each with a cell that it matches.

    The last matches anything, and its cell is none of the labels. `marks` are missing values.
    """
    keys = [category_key(label) for label in labels]
    numbers = [as_number(key) for key in keys]
    words = [_word(label, key) for label, key in zip(labels, keys, strict=True)]
    found = [("|".join(map(_literal, [*MISSING_TEXT, *marks])), "")]
    # Labels of one or two letters may differ in case alone, and then the case decides.
    folded = [key.lower() for key in keys]
    found += [(w, c) for w, c, k in zip(words, labels, folded, strict=True) if folded.count(k) > 1]
    found += [(f"(?i:{word})", label) for word, label in zip(words, labels, strict=True)]
    found += [(_number(n), c) for n, c in zip(numbers, labels, strict=True) if n is not None]
    for truth, others in BOOLEAN_SPELLINGS.items():
        rest = [word for word in (truth, *others) if word not in folded]
        if 0 < len(rest) <= len(others):
            found.append((f"(?i:{'|'.join(_word(word, word) for word in rest)})", rest[0]))
    patterns: dict[str, str] = {}
    for pattern, cell in found:
        patterns.setdefault(f"{_BLANK}*(?:{pattern}){_BLANK}*", cell)
    return patterns | {"(?s).*": max(labels, key=len) + " and more"}


def _word(label: str, key: str) -> str:
    """A label with any spacing, with accents composed or not, and with or without a full stop."""
    optional_stop = ""
    if key[-1].isalpha():
        label, optional_stop = label.removesuffix("."), r"\.?"
    forms = [label, key, unicodedata.normalize("NFD", key)]
    spaced = (f"{_BLANK}+".join(map(_literal, form.split())) for form in dict.fromkeys(forms))
    return f"(?:{'|'.join(spaced)}){optional_stop}"


def _literal(text: str) -> str:
    return "".join(c if c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


def _number(value: float) -> str:
    """A decimal with any zeros before and after it."""
    whole, _, fraction = np.format_float_positional(abs(value)).partition(".")
    sign = "-" if value < 0 else r"\+?" if value else "[-+]?"
    if fraction:
        return rf"{sign}0*{whole.lstrip('0')}[.,]{fraction}0*"
    return rf"{sign}0*{whole}(?:[.,]0*)?"
