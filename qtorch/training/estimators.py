"""scikit-learn estimators, which train through `fit`."""

import os
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import is_numeric_dtype
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from qtorch.backends.resolve import BackendLike
from qtorch.layers.switching import use_backend
from qtorch.training.errors import UsageError
from qtorch.training.in_memory import fit
from qtorch.training.model_options import ModelOptions
from qtorch.training.options import DataOptions
from qtorch.training.own_network import NetworkLike
from qtorch.training.tables.names import unique_names
from qtorch.training.trained import TrainedModel, load

#: What scikit-learn passes as `X`.
Features = pd.DataFrame | ArrayLike
#: Integer sample weights are applied by repeating rows, unless their mean is above this.
_MOST_REPEATS = 5
#: A table with fewer rows has none to spare for validation.
_FEWEST_TO_VALIDATE = 30


@dataclass(repr=False, eq=False)
class QuantumEstimator(BaseEstimator):
    """What `QuantumRegressor` and `QuantumClassifier` share.

    They take an array of numbers, or a raw data frame with text, dates and gaps. The arguments from
    `architecture` to `network_args` are those of `ModelOptions`; None is chosen from the data.

    Args:
        network: Your own network: a class, or a module, of which a copy is trained.
        max_epochs: The length of the schedule.
        data: How to read a data frame, and which rows validate. No rows are kept for a test.
        backend: Where the circuits run, in `fit` and in `predict`. Clones share its budget.
        random_state: Decides the validation rows, the first weights and the batches.
        verbose: Show a progress bar.

    Attributes:
        model_ (TrainedModel): The fitted model, with its network, history and notes.
    """

    architecture: str = "qsp-kan"
    _: KW_ONLY
    widths: list[int] | None = None
    degree: int | None = None
    mixing: str | None = None
    coherent: bool = False
    encoding: str | list[float] | None = None
    repeats: int | None = None
    layout: str | None = None
    depth: int | None = None
    groups: int | None = None
    trainable_scales: bool = False
    bare: bool = False
    solver: str = "adam"
    learning_rate: float | None = None
    weight_decay: float | None = None
    dropout: float | None = None
    batch_size: int | None = None
    patience: int | None = None
    views: int | None = None
    network: NetworkLike | None = None
    network_args: dict[str, Any] | None = None
    max_epochs: int | None = None
    data: DataOptions | None = None
    backend: BackendLike = None
    random_state: int | np.random.RandomState | None = 0
    verbose: bool = False

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a checkpoint for `load`, `qtorch.training.load` and the command line."""
        check_is_fitted(self)
        self.model_.save(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], network: NetworkLike | None = None) -> Self:
        """A fitted estimator from a checkpoint, which `qtorch fit` may have written."""
        model = load(path, network)
        if bool(model.classes) != issubclass(cls, ClassifierMixin):
            raise UsageError(f"{path} is a model for {model.codec.task}, not for {cls.__name__}.")
        estimator = replace(cls(**vars(model.options)), network=network)
        estimator._set_model(model)
        if model.classes:
            estimator.classes_ = np.array(model.classes)
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, X: Features, targets: pd.DataFrame, weights: np.ndarray, task: str) -> None:
        features = self._validate_features(X, reset=True)
        check_consistent_length(features, targets)
        width, data = features.shape[1], self.data or DataOptions()
        named = hasattr(self, "feature_names_in_")
        given = features.columns if named else [f"x{k}" for k in range(width)]
        names = unique_names([*given, *targets.columns])
        # `fit` would take a named index for a column.
        table = features.set_axis(names[:width], axis=1).reset_index(drop=True)
        table[names[width:]] = targets.to_numpy()
        bare = not named and data == DataOptions() and all(map(is_numeric_dtype, features.dtypes))
        # If a raw frame's rows were repeated, its identifiers would be mistaken for categories.
        few = weights.mean() <= _MOST_REPEATS if bare else weights.max(initial=0) <= 1
        repeats = few and not (weights % 1).any()
        if repeats:
            rows = np.repeat(np.arange(len(table)), weights.astype(int))
        else:
            rows = np.flatnonzero(weights > 0)
        if len(rows) < 4:
            raise UsageError(f"There are {len(rows)} sample(s) with a weight, and 4 are needed.")
        if bare:
            # A numeric array has neither identifiers nor dates. Sorting its rows by hash makes
            # the fit independent of their order.
            data = replace(data, numeric=list(names[:width]))
            rows = rows[pd.util.hash_pandas_object(table, index=False).to_numpy()[rows].argsort()]
        if len(rows) < _FEWEST_TO_VALIDATE:
            data = replace(data, val_fraction=0)
        self._train(
            table.iloc[rows],
            names[width:],
            data=replace(data, task=task, test_fraction=0),
            weights=None if repeats else weights[rows],
        )

    def _train(self, table: pd.DataFrame, targets: list[str], **arguments: Any) -> None:
        given = {f.name: getattr(self, f.name) for f in fields(ModelOptions) if f.name != "network"}
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        if self.max_epochs is not None:
            arguments["max_epochs"] = self.max_epochs
        model = fit(
            table,
            targets,
            ModelOptions(**given),
            network=self.network,
            backend=self.backend,
            seed=int(seed),
            enable_progress_bar=self.verbose,
            **arguments,
        )
        self._set_model(model)

    def _set_model(self, model: TrainedModel) -> None:
        # In float32, a row's prediction would differ in its last digits from batch to batch. A
        # user's network stays as it is, since its code may hold float32 tensors of its own.
        if not model.is_own:
            model.network.double()
        self.model_ = model

    def _validate_features(self, X: Features, reset: bool) -> pd.DataFrame:
        if not isinstance(X, pd.DataFrame):
            X = pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan"))
        elif reset or hasattr(self, "n_features_in_"):  # A loaded model finds columns by name.
            validate_data(self, X, reset=reset, skip_check_array=True)
        if all(isinstance(name, str) for name in X.columns):
            return X
        return X.astype(dict.fromkeys(X.select_dtypes(["bool", "boolean"]).columns, np.float64))

    def _predict_frame(self, X: Features) -> pd.DataFrame:
        check_is_fitted(self)
        model, table = self.model_, self._validate_features(X, reset=False)
        if not all(isinstance(name, str) for name in table.columns):
            names = [name for name in model.codec.columns if name not in model.targets]
            if len(names) != table.shape[1]:
                raise UsageError(f"X has {table.shape[1]} features, but {len(names)} are needed.")
            table = table.set_axis(names, axis=1)
        # `model.predict` would warn of every fold's rows that are outside the training range.
        x = model.tensors(model.codec.encode(table, dtype=model.dtype))[0]
        with use_backend(model.network, self.backend):
            return model.codec.decode(model.outputs(x).numpy())


@dataclass(repr=False, eq=False)
class QuantumRegressor(RegressorMixin, QuantumEstimator):
    """Predicts one number or several. See `QuantumEstimator` for the arguments.

    Examples:
        >>> x = np.linspace(0, 3, 60)[:, None]
        >>> QuantumRegressor(max_epochs=100).fit(x, np.sin(2 * x[:, 0])).predict(x).shape
        (60,)
    """

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the rows of `X`. A weight of 2 counts a row twice."""
        values = check_array(_require_y(y), ensure_2d=False, dtype=np.float64, input_name="y")
        targets = pd.DataFrame(values, columns=_target_names(y, values))
        self._fit(X, targets, _weights(sample_weight, len(values)), "regression")
        return self

    def predict(self, X: Features) -> np.ndarray:
        """`(rows,)`, or `(rows, targets)` for several targets."""
        found = self._predict_frame(X).to_numpy(copy=True)
        return found[:, 0] if found.shape[1] == 1 else found

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@dataclass(repr=False, eq=False, kw_only=True)
class QuantumClassifier(ClassifierMixin, QuantumEstimator):
    """Predicts a class and its probability. See `QuantumEstimator` for the other arguments.

    Args:
        class_weight: A weight for each label, or "balanced" to make all classes count alike.

    Examples:
        >>> table = pd.DataFrame({"size": range(60), "soil": ["clay", "sand", "loam"] * 20})
        >>> model = QuantumClassifier(max_epochs=100).fit(table, table.soil == "sand")
        >>> model.predict(table.head(3)).tolist()
        [False, True, False]
    """

    class_weight: dict[Hashable, float] | str | None = None

    def fit(self, X: Features, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the rows of `X`. A weight of 2 counts a row twice."""
        labels = column_or_1d(_require_y(y), warn=True)
        if missing := pd.isna(labels).sum():
            raise UsageError(
                f"Input y contains NaN: {missing:,} labels are missing. Drop those rows."
            )
        check_classification_targets(labels)
        weights = _weights(sample_weight, len(labels))
        weights = weights * compute_sample_weight(self.class_weight, labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(present := np.unique(codes[weights > 0])) < 2:
            raise UsageError("The rows of non-zero weight hold one class or none; 2 are needed.")
        targets = pd.DataFrame(codes, columns=_target_names(y, labels))
        self._fit(X, targets, weights, "classification")
        plain = [
            c if isinstance(c, int | float) else str(c) for c in self.classes_[present].tolist()
        ]
        codec = self.model_.codec
        self.model_.codec = replace(codec, targets=replace(codec.targets, classes=plain))
        self.model_.scores, self._present = {}, present
        return self

    def predict_proba(self, X: Features) -> np.ndarray:
        """`(rows, classes)`, in the order of `classes_`."""
        found = self._predict_frame(X).iloc[:, 1:].to_numpy()
        probabilities = np.zeros((len(found), len(self.classes_)))
        probabilities[:, getattr(self, "_present", slice(None))] = found
        return probabilities

    def predict(self, X: Features) -> np.ndarray:
        """The likeliest label of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]


def _require_y(y: ArrayLike | None) -> ArrayLike:
    if y is None:
        raise UsageError("This estimator requires y to be passed, but the target y is None.")
    return y


def _target_names(y: ArrayLike, values: np.ndarray) -> list[str]:
    if isinstance(y, pd.DataFrame):
        return [str(name) for name in y.columns]
    if values.ndim == 1:
        name = getattr(y, "name", None)
        return [name if isinstance(name, str) else "y"]
    return [f"y{k}" for k in range(values.shape[1])]


def _weights(given: ArrayLike | None, rows: int) -> np.ndarray:
    weights = np.ones(rows) if given is None else np.asarray(given, dtype=np.float64)
    if weights.shape != (rows,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise UsageError(f"sample_weight must be {rows:,} numbers of 0 or more, one for each row.")
    if rows and not weights.any():
        raise UsageError("Every sample_weight is zero. At least one must be a non-zero number.")
    return weights
