"""The two ends of an exported graph compute what the codec does."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from onnxruntime import InferenceSession

from qtorch.training.exporting.onnx_graph import OnnxGraph
from qtorch.training.exporting.predictions import add_predictions
from qtorch.training.exporting.table_inputs import TableInputs
from qtorch.training.tables import TableOptions, prepare
from tests.training.exporting.serving import feed_of

WORDS = ["red", "Dark  Red", "St.", "café", "Größe", "a", "A", "Aa", "ab", "x+(y)", "[", "\\d", "$"]
WORDS += ["None", "Null", "Na", "-", "東京", "yes", "No", "T", "false", "1", "0", "007", "-2"]
WORDS += ["1.5", "0,25", "10", "a\tb", "a.", "<=50K", ">50K."]
# Full-width letters match only as they were written in training.
WIDE = ["ｗｉｄｅ", "Ｑ"]
GAPS = ["", " ", "NA", "?", "nan", "null", "\\N"]
RESPELLINGS = [
    str,
    str.upper,
    str.lower,
    str.title,
    lambda word: f" {word}\t",
    lambda word: f"\u00a0{word}",
    lambda word: word.replace(" ", "  "),
    lambda word: unicodedata.normalize("NFD", word),
    lambda word: word + ("." if word[-1:].isalpha() else ""),
    lambda word: f"0{word}.0" if word.isdigit() else word + "s",
]


def fitted(rows=60, target=None, missing=None, **columns):
    table = pd.DataFrame({name: np.resize(cells, rows) for name, cells in columns.items()})
    table["y"] = np.resize(np.sin(np.arange(rows)) if target is None else target, rows)
    text = [name for name, cells in columns.items() if np.asarray(cells).dtype == object]
    return prepare(table, "y", TableOptions(categorical=text, missing=missing)).codec


def encoded(codec, table, dtype="float64"):
    columns = TableInputs(codec, dtype)
    graph = OnnxGraph(columns.names)
    graph.output("x", columns.add_inputs(graph), dtype, [codec.n_features])
    session = InferenceSession(graph.serialised())
    return session.run(None, feed_of(session, table))[0]


@given(st.lists(st.sampled_from(WORDS + WIDE), min_size=2, max_size=8, unique=True), st.booleans())
@example(["True", "False"], False)
@example(["1", "0", "yes"], True)
@example(["a", "A", "Aa", *WIDE], False)
def test_every_spelling_of_a_category_is_encoded_as_the_codec_does(labels, gaps):
    codec = fitted(kind=np.array(labels + [None] * gaps, object), size=np.arange(7.0) / 3)
    assume(len(codec.encoders) == 2)
    cells = labels + [respell(word) for word in WORDS + GAPS for respell in RESPELLINGS]
    table = pd.DataFrame({"kind": cells, "size": 1.0})
    wrong = (encoded(codec, table) != codec.encode(table, dtype="float64").x).any(1)
    assert not table.kind[wrong].tolist()


@given(
    st.floats(-1e9, 1e9),
    st.floats(1e-3, 1e6),
    st.booleans(),
    st.lists(st.floats(-1e12, 1e12) | st.just(np.nan), min_size=1),
    st.sampled_from(["float32", "float64"]),
)
def test_numbers_are_encoded_to_the_last_bit(center, scale, gaps, new, dtype):
    codec = fitted(size=[*(center + scale * np.sin(np.arange(9))), *[np.nan] * gaps])
    table = pd.DataFrame({"size": new})
    np.testing.assert_array_equal(encoded(codec, table, dtype), codec.encode(table, dtype=dtype).x)


@given(
    st.sampled_from(["7h", "D", "17D", "1000h"]),
    st.lists(st.none() | st.integers(-3 * 10**9, 4 * 10**9), min_size=1),
)
def test_dates_and_their_cycles_are_encoded_as_the_codec_does(step, seconds):
    days = pd.date_range("1969-11-01", periods=50, freq=step).insert(3, pd.NaT)[::-1]
    codec = fitted(when=np.random.default_rng(0).permutation(days.to_numpy()))
    assert codec.encoders[0].cycles
    table = pd.DataFrame({"when": pd.to_datetime([0, *seconds], unit="s")})
    expected = codec.encode(table, dtype="float64").x
    np.testing.assert_allclose(encoded(codec, table), expected, rtol=1e-12, atol=1e-9)


@pytest.mark.parametrize(("missing", "code"), [(None, -999), (["-9.9", "0", "gone"], -9.9)])
def test_the_marks_of_a_missing_value_are_those_of_training(missing, code):
    days = pd.to_datetime([5, 0, 9, 2, 40, 7, 1], unit="D")
    kinds = np.array(["a", "b", "gone"], object)
    codec = fitted(size=[*np.arange(1, 10) / 3, code, code], kind=kinds, when=days, missing=missing)
    sizes = [code, np.float32(code), np.nan, 0, 1, -9999, 2]
    table = pd.DataFrame({"size": sizes, "kind": np.resize(kinds, 7), "when": days})
    expected = codec.encode(table, dtype="float64").x
    assert expected[:3, 1].all(), "the second feature says that the size is missing"
    np.testing.assert_allclose(encoded(codec, table), expected, atol=1e-12)


@pytest.mark.parametrize("value", [np.inf, -1e300])
def test_a_number_that_predict_refuses_is_refused(value):
    codec = fitted(size=np.arange(7.0) / 3)
    with pytest.raises(Exception, match="not finite, or is too far"):
        encoded(codec, pd.DataFrame({"size": [1.0, value]}), "float32")


@pytest.mark.parametrize("target", [None, ["b", "é", "=1"], [True, False], [3, 7], [0.5, 1.5]])
def test_outputs_are_decoded_as_the_codec_does(target):
    codec = fitted(size=np.arange(7.0) / 3, target=target)
    graph = OnnxGraph(["outputs"])
    add_predictions(graph, codec, graph.input("outputs", float, "", [codec.n_outputs]))
    session = InferenceSession(graph.serialised())
    outputs = np.random.default_rng(0).normal(0, [[1], [1000]] * 5, (10, codec.n_outputs))
    names = [output.name for output in session.get_outputs()]
    found = pd.DataFrame(dict(zip(names, session.run(None, {"outputs": outputs}), strict=True)))
    pd.testing.assert_frame_equal(found, codec.decode(outputs), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("missing", ["unknown", ["unknown", -999]])
def test_marks_of_missing_values_are_read_as_gaps(missing):
    table = pd.DataFrame({"a": [1.5, 2, -999, 4] * 9, "b": ["x", "unknown", "z"] * 12})
    codec = prepare(table.assign(y=np.arange(36) / 7), options=TableOptions(missing=missing)).codec
    gaps = table.assign(a=table["a"].replace(-999, np.nan), b=table["b"].replace("unknown", ""))
    np.testing.assert_array_equal(encoded(codec, table), codec.encode(gaps, dtype="float64").x)
