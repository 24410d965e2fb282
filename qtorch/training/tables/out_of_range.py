"""Notes on the values of new rows that are missing or outside the training range."""

import numpy as np

from qtorch.messages import counted

from .encoders import MISSING, Encoder, NumberEncoder
from .names import listing, quote

_MOST_COLUMNS = 5


def range_notes(encoders: list[Encoder], columns: list[np.ndarray]) -> list[str]:
    """One note on values outside the training ranges and one on missing values, if any."""
    outside = np.zeros(len(columns[0]), dtype=bool)
    examples, missing_counts = [], {}
    for encoder, values in zip(encoders, columns, strict=True):
        is_number = isinstance(encoder, NumberEncoder)
        if count := np.count_nonzero(np.isnan(values) if is_number else values == MISSING):
            missing_counts[encoder.name] = int(count)
        if isinstance(encoder, NumberEncoder):
            beyond = (values < encoder.low) | (values > encoder.high)
            if np.count_nonzero(beyond):
                outside |= beyond
                examples.append(_farthest(encoder, values))
    notes = []
    if examples:
        worst = [text for _, text in sorted(examples, reverse=True)[:_MOST_COLUMNS]]
        if len(examples) > len(worst):
            worst.append(f"and {counted(len(examples) - len(worst), 'more column')}")
        notes.append(
            f"{counted(int(outside.sum()), 'row')} outside the training range, where "
            f"predictions are less sure: {'; '.join(worst)}."
        )
    if missing_counts:
        imputed = counted(sum(missing_counts.values()), "missing value")
        notes.append(f"Imputed {imputed} in {listing(missing_counts)}.")
    return notes


def _farthest(encoder: NumberEncoder, values: np.ndarray) -> tuple[float, str]:
    """The column's greatest excess over its range, in standard deviations, and its description."""

    def show(value: float) -> str:
        is_date = encoder.kind == "date"
        return str(np.datetime64(int(value // 1), "D")) if is_date else f"{value:.8g}"

    excess = np.maximum(encoder.low - values, values - encoder.high)
    row = int(np.nanargmax(excess))
    return float(excess[row]) / encoder.scale, (
        f"{quote(encoder.name)} is {show(values[row])} in row {row + 1} "
        f"(trained on {show(encoder.low)} to {show(encoder.high)})"
    )
