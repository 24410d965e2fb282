"""Dates and times of day, in the spellings that spreadsheets and people use."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .cells import distinct, matches

SECONDS_PER_DAY = 86400
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = (
    r"(?:^|[ t,]+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?"
    r"(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?$"
)
_REWRITES = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[., ]+", ""),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (_MONTH, r" \1 "),
    (r"[-/., 年月日]+", " "),
    (r"^ | $", ""),
)
_CERTAIN_FORMATS = ["%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
_CERTAIN_FORMATS += ["%Y %m", "%b %Y", "%m %Y"]
_ORDERED_FORMATS = {True: ["%d %m %Y", "%d %m %y"], False: ["%m %d %Y", "%m %d %y"]}
_SHAPE = (
    rf"(?i)^(\d{{4}}\D\d\d?(\D\d\d?|$)|\d\d?[-/.] ?\d\d?[-/.] ?\d\d|\d\d?/\d{{4}}$|\d\d?:\d\d"
    rf"|.{{0,16}}{_MONTH}\W+\d)"
)


def look_like_dates(text: pa.ChunkedArray) -> bool:
    """Whether most of these cells are dates or times, with the day and month in either order."""
    text = text.drop_null()
    if matches(text, _SHAPE).sum() <= len(text) / 2:
        return False
    return any(np.isfinite(days).mean() > 0.5 for days in parse_dates(text).values())


def parse_dates(text: pa.ChunkedArray) -> dict[bool, np.ndarray]:
    """Days since 1970 if the day comes first (True) and if the month does; NaN where neither.

    Times with a zone become UTC, and times alone fall on day 0.
    """
    for zone in (None, "UTC"):
        try:
            kind = pa.timestamp("us", zone)
            text[:1].cast(kind)  # A cast that fails is slow, so try one cell first.
            micros = np.asarray(text.cast(kind).cast(pa.int64()), dtype=np.float64)
        except pa.ArrowInvalid:
            continue
        return dict.fromkeys((True, False), micros / 1e6 / SECONDS_PER_DAY)
    codes, values = distinct(text)
    values = pc.utf8_lower(pc.utf8_normalize(values, "NFKC"))
    seconds = _seconds(values)
    day_codes, days = distinct(pc.replace_substring_regex(values, _CLOCK, ""))
    for pattern, replacement in _REWRITES:
        days = pc.replace_substring_regex(days, pattern, replacement)
    days = pc.replace_substring_regex(days, r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3")
    series = pd.Series(days.to_pandas(), dtype="str")
    has_clock = matches(values, _CLOCK)
    result = {}
    for dayfirst, formats in _ORDERED_FORMATS.items():
        whole = _days(series, _CERTAIN_FORMATS + formats)[day_codes]
        whole[has_clock & (series == "").to_numpy()[day_codes]] = 0
        moments = (whole * SECONDS_PER_DAY + seconds) / SECONDS_PER_DAY
        result[dayfirst] = np.append(moments, np.nan)[codes]
    return result


def _days(text: pd.Series, formats: list[str]) -> np.ndarray:
    days = np.full(len(text), np.nan)
    for spelling in formats:
        pending = np.isnan(days)
        if not pending.any():
            break
        stamps = pd.to_datetime(text[pending], format=spelling, errors="coerce").to_numpy()
        days[pending] = (stamps - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    return days


def _seconds(text: pa.Array) -> np.ndarray:
    found = pc.extract_regex(text, _CLOCK)

    def number(name: str) -> np.ndarray:
        digits = pc.utf8_lpad(pc.struct_field(found, name).fill_null(""), 1, "0")
        return np.asarray(digits.cast(pa.float64()))

    hour, minute, second = number("hour"), number("minute"), number("second")
    valid = (hour <= 24) & (minute < 60) & (second < 61)
    half = pc.struct_field(found, "half")
    hour = np.where(matches(half, "m"), hour % 12, hour)
    hour = np.where(matches(half, "p"), hour + 12, hour)
    zone = 3600 * number("zone") + 60 * number("zone_minute")
    zone = np.where(matches(pc.struct_field(found, "sign"), "-"), -zone, zone)
    return np.where(valid, 3600 * hour + 60 * minute + second - zone, np.nan)
