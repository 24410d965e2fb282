"""Checking under onnxruntime that an exported graph agrees with `predict`."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

from qtorch.training.errors import UsageError

from .exportable import ExportableModel

#: Large examples, such as pictures, are tried in smaller numbers.
_FEWEST_ROWS, _MOST_ROWS, _VALUES = 16, 256, 2**22
#: In standard deviations of a target, or in probability.
_TOLERANCES = {"float32": 1e-3, "float64": 1e-5}


class ExportCheck:
    """Synthetic rows with the model's predictions, which the exported file must reproduce.

    Args:
        model: The model as it is exported.
        examples: Given a count, returns that many rows for `predict` and as an onnxruntime feed.

    Attributes:
        x: A few of the rows, encoded.
    """

    def __init__(
        self, model: ExportableModel, examples: Callable[[int], tuple[Any, dict[str, np.ndarray]]]
    ) -> None:
        rows = min(max(_VALUES // model.codec.n_features, _FEWEST_ROWS), _MOST_ROWS)
        table, self._feed = examples(rows)
        with warnings.catch_warnings(action="ignore"):  # Some rows are unusual on purpose.
            self._model, self._expected = model, model.predict(table)
        self.x = model.codec.encode(table[:3], dtype=model.dtype).x

    def run(self, contents: bytes) -> str:
        """Raise if the file's predictions differ, and otherwise describe how close they are."""
        model, expected = self._model, self._expected
        worst = np.max(
            [_difference(model, expected[: len(f)], f) for f in self._onnx_predictions(contents)]
        )
        unit = "in a probability" if model.codec.classes else "standard deviations of the target"
        if not worst <= _TOLERANCES[model.dtype]:
            raise UsageError(
                f"The exported model differs from predict by {worst:.1e} {unit}, and at most "
                f"{_TOLERANCES[model.dtype]:.0e} is allowed, so nothing was written. The network "
                "must give each row the same result every time, whatever the other rows are."
            )
        return (
            f"On {len(expected)} made-up rows, onnxruntime differs from predict by at most "
            f"{worst:.1e} {unit}."
        )

    def _onnx_predictions(self, contents: bytes) -> list[pd.DataFrame]:
        """The file's predictions for all the rows, and for the first alone."""
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        first = {name: values[:1] for name, values in self._feed.items()}
        try:
            session = onnxruntime.InferenceSession(contents, options, ["CPUExecutionProvider"])
            results = [session.run(None, feed) for feed in (self._feed, first)]
        except Exception as error:  # onnxruntime's errors share no base class.
            raise UsageError(
                f"onnxruntime cannot run the exported model, so nothing was written: {error}"
            ) from error
        return [pd.DataFrame(dict(zip(self._expected, each, strict=True))) for each in results]


def _difference(model: ExportableModel, expected: pd.DataFrame, found: pd.DataFrame) -> float:
    if not model.codec.classes:
        return np.max(abs(found - expected).to_numpy() / model.codec.target_scale)
    wanted, given = (frame.iloc[:, 1:].to_numpy() for frame in (expected, found))
    # In a near tie either label is right, so a label is judged by its probability.
    chosen = wanted[
        np.arange(len(wanted)), [model.codec.classes.index(v) for v in found.iloc[:, 0]]
    ]
    return np.maximum(abs(given - wanted).max(), (wanted.max(1) - chosen).max())
