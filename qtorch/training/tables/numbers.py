"""Numbers as people write them: decimal commas, thousands marks, currencies and percentages."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import matches

_CURRENCY = "[$€£¥₹]"
_GAP = r"[ '’\x{a0}\x{2009}\x{202f}]"
_OTHER_MARK = {".": ",", ",": "."}
_REWRITES = (
    ("[−–]", "-"),
    (rf"^([-+(]?){_CURRENCY}{_GAP}*|{_GAP}*{_CURRENCY}$", r"\1"),
    (r"^\((.*)\)$", r"-\1"),
    (rf"^([-+]?[\d.,]+){_GAP}*%$", r"\1e-2"),
    (r"^([\d.,]+)-$", r"-\1"),
    (r"^\+|[*#]+$", ""),
)


def _pattern(mark: str) -> str:
    other = f"[{_OTHER_MARK[mark]}]"
    grouped = rf"[1-9]\d{{0,2}}((({other}\d\d)+|({other}\d{{3}})*){other}\d{{3}}|({_GAP}\d{{3}})+)"
    return rf"^-?((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"


def _undecorated(text: pa.ChunkedArray) -> pa.ChunkedArray:
    if matches(text, r"^\+|-$|[^-+\d.,eE]").any():
        # Only full-width cells are normalised: elsewhere that would turn 10² into 102.
        full_width = matches(text, r"^[\x{ff01}-\x{ff5e}]+$")
        if full_width.any():
            text = pc.if_else(full_width, pc.utf8_normalize(text, "NFKC"), text)
        for pattern, replacement in _REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def as_number(text: str) -> float | None:
    """The value of one plain number with either decimal mark, or None."""
    is_plain = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text)
    return float(text.replace(",", ".")) if is_plain else None


def readings(text: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """Which cells are numbers if the decimal mark is a point, and which if it is a comma."""
    text = _undecorated(text)
    return matches(text, _pattern(".")), matches(text, _pattern(","))


def decimal_mark(text: pa.ChunkedArray, least: int = 1, agreed: bool = False) -> str | None:
    """The decimal mark of most unambiguous cells, if at least `least` of them have it.

    `1,5` and `1.234,5` are unambiguous; `1,234` and `12` are not. With `agreed`, at most two cells
    may have the other mark.
    """
    point, comma = readings(text)
    points, commas = int((point & ~comma).sum()), int((comma & ~point).sum())
    if max(points, commas) < least or (agreed and min(points, commas) > 2):
        return None
    return "." if points >= commas else ","


def parse_numbers(text: pa.ChunkedArray, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Correctly rounded float64 values (NaN if missing), and which cells are not numbers."""
    if not pc.any(pc.match_substring(text, _OTHER_MARK[mark])).as_py():
        try:
            return _cast(text, mark), np.zeros(len(text), dtype=bool)
        except pa.ArrowInvalid:
            pass
    bare = _undecorated(text)
    good = matches(bare, _pattern(mark))
    bare = pc.replace_substring_regex(
        pc.if_else(good, bare, None), f"[{_OTHER_MARK[mark]}]|{_GAP}", ""
    )
    return _cast(bare, mark), ~good & np.asarray(text.is_valid())


def _cast(text: pa.ChunkedArray, mark: str) -> np.ndarray:
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    return np.asarray(text.cast(pa.float64()))


def stray_marks(text: pa.ChunkedArray, mark: str) -> np.ndarray:
    """Cells such as `3,456` among `1.234` and `2.345`: likelier typos than thousands."""
    lone = matches(text, rf"^-?\d{{1,3}}[{_OTHER_MARK[mark]}]\d{{3}}$")
    if not lone.any():
        return lone
    filled = len(text) - text.null_count
    small_fractions = matches(text, rf"^-?\d{{0,2}}[{mark}]\d").sum()
    grouped_elsewhere = matches(text, rf"[{_OTHER_MARK[mark]}]\d{{3}}[.,]").any()
    return lone & (small_fractions > 0.9 * (filled - lone.sum()) > 0 and not grouped_elsewhere)


def shared_unit(text: pa.ChunkedArray) -> str:
    """The unit typed after nine cells in ten or more, as the `kg` of `12 kg`, or nothing.

    A few whole numbers with a suffix, such as 1A, 2A and 3A, are labels.
    """
    if len(pc.unique(text)) <= 12 and not matches(text, r"\d[.,]\d").any():
        return ""
    found = pc.extract_regex(text, r"^[-+]?[\d.,]*\d\s*(?P<unit>[\pL°][\pL°/²³ ]{0,11})$")
    counts = pc.value_counts(pc.struct_field(found, "unit").drop_null())
    if len(counts) != 1 or counts[0]["counts"].as_py() < 0.9 * (len(text) - text.null_count):
        return ""
    return str(counts[0]["values"])


def without_unit(text: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    """The cells with this unit taken off their ends."""
    return pc.replace_substring_regex(text, rf"\s*\Q{unit}\E$", "") if unit else text
