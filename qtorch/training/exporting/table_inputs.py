"""A `TableCodec`'s preprocessing as ONNX nodes, with an input for each column that is used."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from qtorch.training.tables import TableCodec
from qtorch.training.tables.cells import Categories, with_float32
from qtorch.training.tables.encoders import CYCLES, CategoryEncoder, NumberEncoder, recode
from qtorch.training.tables.numbers import as_number

from .onnx_graph import OnnxGraph
from .spellings import spellings

_MICROSECONDS_PER_DAY = 86_400_000_000
_DESCRIPTIONS = {
    "number": "A number, or NaN if it is missing.",
    "date": "Days since 1970-01-01 00:00 UTC, or NaN if it is missing.",
    "category": "A category, or the empty string if it is missing.",
}


@dataclass(frozen=True)
class TableInputs:
    """What exporting needs of a codec: its inputs' names, their encoding, and rows to try."""

    codec: TableCodec
    dtype: str

    @property
    def names(self) -> list[str]:
        return [encoder.name for encoder in self.codec.encoders]

    def add_inputs(self, graph: OnnxGraph) -> str:
        """Declare the inputs, and return the network's `(rows, features)`."""
        features = []
        for encoder in self.codec.encoders:
            kind = object if isinstance(encoder, CategoryEncoder) else float
            cells = graph.input(encoder.name, kind, _DESCRIPTIONS[encoder.kind])
            column = graph.op("Unsqueeze", cells, [1])
            if isinstance(encoder, CategoryEncoder):
                features.append(_categories(graph, encoder, column, self.codec.marks))
            else:
                features += _numbers(graph, encoder, column, self._codes(encoder))
        return graph.finite(graph.op("Concat", *features, axis=1), self.dtype)

    def examples(self, rows: int) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        """Synthetic rows that cover each encoder's cases, as a frame and an onnxruntime feed."""
        random, table, feed = np.random.default_rng(0), {}, {}
        for encoder in self.codec.encoders:
            if isinstance(encoder, CategoryEncoder):
                cells = list(spellings(encoder.labels, self.codec.marks).values())
                values = np.resize(np.array(cells, dtype=object), rows)
            else:
                values = _some_numbers(encoder, self._codes(encoder), rows, random)
            table[encoder.name] = values = random.permutation(values)
            if encoder.kind == "date":
                times = (values * _MICROSECONDS_PER_DAY).round().astype("datetime64[us]")
                table[encoder.name] = times
                values = (times - np.datetime64(0, "us")) / np.timedelta64(1, "D")
            feed[encoder.name] = values
        return pd.DataFrame(table), feed

    def _codes(self, encoder: NumberEncoder) -> list[float]:
        """The numbers that mean a missing value in this column. A date column has none."""
        marks = [code for code in map(as_number, self.codec.marks) if code is not None]
        codes = with_float32(marks + self.codec.codes.get(encoder.name, []))
        return codes if encoder.kind == "number" else []


def _numbers(
    graph: OnnxGraph, encoder: NumberEncoder, column: str, codes: list[float]
) -> list[str]:
    """`NumberEncoder.encode`, step for step."""
    op = graph.op
    missing = op("IsNaN", column)
    for code in codes:
        missing = op("Or", missing, op("Equal", column, float(code)))
    values = op("Where", missing, float(encoder.fill), column)
    features = [op("Div", op("Sub", values, float(encoder.center)), float(encoder.scale))]
    for cycle in encoder.cycles:
        turns = op("Div", values, CYCLES[cycle])
        angle = op("Mul", 2 * np.pi, op("Sub", turns, op("Floor", turns)))
        features += [op("Sin", angle), op("Cos", angle)]
    indicator = graph.cast(missing, float)
    return [*features, indicator] if encoder.marks_missing else features


def _categories(graph: OnnxGraph, encoder: CategoryEncoder, column: str, marks: list[str]) -> str:
    """The features that the encoder gives to the first spelling that matches."""
    patterns = spellings(encoder.labels, marks)
    codes = recode(Categories.of(pa.chunked_array([list(patterns.values())])), encoder.labels)
    features = encoder.encode(codes)
    matches = (graph.op("RegexFullMatch", column, pattern=pattern) for pattern in patterns)
    found = graph.cast(graph.op("Concat", *matches, axis=1), np.int32)
    return graph.op("Gather", features, graph.op("ArgMax", found, axis=1, keepdims=0))


def _some_numbers(
    encoder: NumberEncoder, codes: list[float], rows: int, random: np.random.Generator
) -> np.ndarray:
    """Typical values, integers, the range's ends, missing values and (except in dates) outliers."""
    typical = random.normal(encoder.center, encoder.scale, rows).clip(encoder.low, encoder.high)
    beyond = 0.0 if encoder.kind == "date" else encoder.scale
    rare = [np.nan, encoder.low, encoder.high, encoder.low - beyond, encoder.high + beyond]
    return np.r_[rare, codes, typical[: rows // 4] // 1, typical[rows // 4 :]][:rows]
