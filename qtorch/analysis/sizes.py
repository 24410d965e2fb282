"""The limits past which an analysis is refused before it starts."""

import math

#: The most numbers in a result, and the most amplitudes simulated for it.
MAX_COEFFICIENTS = 2**24
MAX_AMPLITUDES = 2**30
SMALLER = "Use fewer repeats, or fewer features a circuit (more groups)."


def check_size(what: str, size: int, limit: int, unit: str, advice: str = SMALLER) -> None:
    """Refuse a job that is past a limit."""
    if size > limit:
        shown = f"{size:,}" if size < 10**15 else f"about 10^{math.log10(size):.0f}"
        raise ValueError(f"{what} needs {shown} {unit}; the limit is {limit:,}. {advice}")
