"""Where the table lies in a text file: its header, and the text above and below its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from qtorch.training.errors import UsageError

from .names import listing, match_names
from .options import TableOptions
from .sniffing import CellGrid, Record, filled, is_word, looks_numeric, records

_MOST_UNIT_ROWS = 3
_PERIOD = re.compile(r" *((18|19|20)\d\d(\.0|[-/].*)?|2100|\d\d?[-/.]\d\d?[-/.]\d+) *")
_TOTAL = re.compile(rb"(?i)(\W*((grand )?totals?|sum|summe|gesamt|average|mean)\W)\W*\d[\W\de]*")


@dataclass(frozen=True)
class ExpectedHeader:
    """What is known beforehand: names that the header should hold, and whether one is usual."""

    names: Sequence[str] = ()
    header: bool = True


def find_start(
    rows: list[Record], grid: CellGrid, source: str, options: TableOptions, expected: ExpectedHeader
) -> tuple[int, bool]:
    """Which row begins the table, and whether it is a header.

    A header has words where the rows below have numbers. Anything before it is a title.
    """
    cells, width = [row.cells for row in rows], grid.width
    used = [p for p in range(width) if any(row[p].strip() for row in grid.typical)]

    def is_title(row: list[str]) -> bool:
        lone_word = len(filled(row)) == 1 < width and is_word(row[0])
        is_odd = len(row) != width or 0 in grid.numeric or width > 3
        return not filled(row) or grid.is_comment(row) or (lone_word and is_odd)

    def is_data(row: list[str]) -> bool:
        is_full = grid.fits(row) and 2 * len(filled(row)) > len(used)
        return is_full and not grid.words(row) and not is_title(row)

    def known(i: int) -> int:
        return len(match_names(expected.names, [cell.strip() for cell in cells[i]]))

    def has_names(i: int) -> bool:
        if not grid.is_comment(cells[i]):
            named = 2 * grid.words(cells[i])
            if cells[i][0] == "" and 0 in grid.numeric:
                named += 1  # pandas and R leave the first column without a name.
            return abs(len(cells[i]) - width) <= 1 and named > max(1, len(grid.numeric))
        # NumPy and many data loggers write the names in the last comment.
        names = cells[i]
        if names[0] in ("#", "%") and grid.separator == " ":
            names = names[1:]
        last = all(len(row) == len(cells[i]) for row in cells[i:data] if any(map(is_word, row[1:])))
        wanted = expected.header and (not expected.names or grid.separator != " ")
        asked = known(i) > 0 and width in (len(names), len(cells[i]))
        return grid.is_text(names) and (asked or (wanted and last and len(names) == width))

    def header_rank(i: int) -> tuple[int, ...]:
        # The header has the most distinct words: group names and units repeat, metadata is sparse.
        names = {cells[i][p] for p in used if p < len(cells[i]) and is_word(cells[i][p])}
        between = [row for row in cells[i + 1 : data] if not is_title(row)]
        is_next = all(grid.fits(row) and not any(map(looks_numeric, row)) for row in between)
        plain = not grid.is_comment(cells[i])
        order = -i if plain else i
        return has_names(i), known(i), plain, grid.fits(cells[i]), len(names), is_next, order

    data = next((i for i, row in enumerate(cells) if is_data(row)), 0)
    prose = [i for i in range(data) if abs(len(cells[i]) - width) > 1 and not is_title(cells[i])]
    prose = [i for i in prose if any(map(is_word, cells[i]))]
    top = max((i + 1 for i in prose if i < data - _MOST_UNIT_ROWS), default=0)
    # Just above the rows, a line of another width may be a damaged row or its header.
    above = cells[data - 1]
    if grid.separator != " " and not (grid.words(above) and any(map(looks_numeric, above))):
        prose = [i for i in prose if i < data - 1]
    first = next((i for i in range(top, len(rows)) if not is_title(cells[i]) and i not in prose), 0)
    leading = range(top, max(first, data) + 1)
    if options.skip_rows is not None:
        first = next(i for i, row in enumerate(cells) if filled(row))
        leading = range(first, first + 1)
    best = max((i for i in leading if i >= first or has_names(i)), key=header_rank)
    if options.header is False:
        return first, False
    complete = expected.header and known(best) == len(expected.names) > 0
    if has_names(best) or (complete and (known(best) > 1 or is_word(expected.names[0]))):
        return best, True
    for i in range(first, leading.stop)[:10]:
        if _is_numbered_header(cells[i], grid) or (
            expected.header and _count_period_names(cells[i], grid) > 1
        ):
            return i, True
    row = cells[first]
    if options.header or (complete and _count_period_names(cells[best], grid)):
        return best, True
    if not grid.numeric:
        below = [other for other in cells[first + 1 :] if len(other) == width]
        repeats = sum(any(other[p] == row[p] for other in below) for p in range(len(row[:width])))
        return first, expected.header and (known(first) > 0 or 2 * repeats < width)
    numbered = known(first) == len(expected.names) > 1 or row == ["0", "1"]
    ambiguous = grid.words(row) or (expected.header and _count_period_names(row, grid))
    if (numbered and grid.has_fractions) or (ambiguous and len(row) == width):
        raise UsageError(
            f"{source}, line {rows[first].line}: {listing(filled(row))} may be a header or a row "
            "of data. Pass `header=true` or false, or `skip_rows` if it is a title."
        )
    return first, False


def _count_period_names(cells: list[str], grid: CellGrid) -> int:
    """How many years or dates a row has above columns of other numbers; 0 if it has more."""
    places = [p for p in grid.numeric if p < len(cells) and looks_numeric(cells[p])]
    if 2 * len(places) < len(grid.numeric) or not all(_PERIOD.fullmatch(cells[p]) for p in places):
        return 0
    alike = sum(bool(_PERIOD.fullmatch(row[p])) for row in grid.typical for p in places)
    differs_from_data = 5 * alike <= (len(places) - 1) * len(grid.typical)
    return len(places) if differs_from_data else 0


def _is_numbered_header(cells: list[str], grid: CellGrid) -> bool:
    """Whether a row's numbers increase, unlike the rows below: pandas' 0, 1, 2, or wavelengths."""

    def run(cells: list[str]) -> list[float]:
        values = [float(cell) for cell in cells if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", cell)]
        steps = {after - before for before, after in pairwise(values)}
        orderly = (len(steps) == 1 or len(values) >= 10) and min(steps) > 0
        return values if orderly and len(values) == sum(map(looks_numeric, cells)) else []

    values, below = run(cells), [len(run(row)) for row in grid.typical]
    if not values or below.count(len(values)) > len(below) / 2:
        return False
    if grid.words(cells):
        return all(value.is_integer() for value in values) or len(values) >= 6
    from_pandas = cells[:3] in (["0", "1", "2"], ["", "0", "1"]) and grid.has_fractions
    return from_pandas or (len(values) >= 6 and not any(below))


def count_unit_rows(below: list[Record], grid: CellGrid) -> int:
    """How many rows under the header describe the columns, in words that no later row repeats."""
    for count, row in enumerate(below[: _MOST_UNIT_ROWS + 1]):
        words = [(p, cell) for p, cell in enumerate(row.cells) if is_word(cell)]
        later = [other.cells for other in below[_MOST_UNIT_ROWS:] if not grid.is_text(other.cells)]
        repeated = any(cells[p : p + 1] == [word] for cells in later for p, word in words)
        typo = any(re.match(r" *[-<>~]? *[\d.]+[^\d./]", c) for p, c in words if p in grid.numeric)
        if repeated or typo or not (grid.is_text(row.cells) or grid.is_comment(row.cells)):
            return count
    return 0


def fit_header(row: Record, below: list[Record], width: int, source: str) -> list[str]:
    """The header's cells, one for each cell of the rows below."""
    cells = row.cells
    if cells[0] in ("#", "%") and len(cells) > width:
        cells = cells[1:]
    even = [other.cells for other in below if len(other.cells) == width]
    if not filled(cells[width:]) and not any(filled(other[len(cells) :]) for other in even):
        return (cells + [""] * width)[:width]
    # R writes row names without a name above them: whole numbers from 1, or text.
    names = [other[0] for other in even]
    counting = names == [str(number) for number in range(1, len(names) + 1)]
    if len(cells) == width - 1 and (counting or all(map(is_word, names))):
        return ["", *cells]
    raise UsageError(
        f"{source}: the header on line {row.line} has {len(cells)} fields, but the rows below "
        f"have {width}. Pass `skip_rows` if that line is a title, or `separator`; "
        "decimal commas in a file separated by commas need quotation marks."
    )


def find_end(text: bytes, start: int, grid: CellGrid) -> int:
    """Where the rows that begin at byte `start` give way to totals, notes or empty rows.

    A line that may be a damaged row counts as a note only below a blank line or another note.
    """
    end = position = len(text)
    while position > start and grid.width > 1:
        stop, position = position, text.rfind(b"\n", 0, position - 1) + 1
        line = text[position:stop]
        cells = next((row.cells for row in records(line, grid.separator)), [""])
        # A word such as Total is a category if an earlier row has it, or if there are few rows.
        total = _TOTAL.fullmatch(line)
        is_total = total and text.find(b"\n" + total[1], max(0, start - 1), position) < 0
        is_total = is_total and text.count(b"\n", start, position) > 1
        words, fits = sum(map(is_word, cells)), grid.fits(cells)
        is_prose = grid.is_text(cells) or grid.words(cells[:1]) or words == len(filled(cells)) == 1
        if is_total or not filled(cells) or grid.is_comment(cells):
            end = position
        elif line.count(b'"') % 2 or not words or (fits and not is_prose):
            break
        elif is_prose and (not fits or (grid.is_text(cells) and len(filled(cells)) < grid.width)):
            end = position
    return end
