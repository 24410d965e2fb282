"""`qtorch formula`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

import qtorch
from qtorch.layers.qsp_kan import QSPKAN
from qtorch.messages import counted
from qtorch.training import arrays
from qtorch.training.command.evaluate import open_model
from qtorch.training.command.summary import say, say_notes
from qtorch.training.errors import UsageError
from qtorch.training.options import DataOptions, Request
from qtorch.training.reconciling import table_options
from qtorch.training.tables.kinds import IDENTIFIER, ROW_NUMBER, kind_of, read_features
from qtorch.training.tables.names import listing, quote, select, words
from qtorch.training.tables.preparing import read_training_table
from qtorch.training.tables.table import Table
from qtorch.training.trained import TrainedModel


def formula(request: Request, seconds: float) -> None:
    """Print the formula that gives the target from the table's other numbers, as they stand."""
    data, network = DataOptions(**request.data), None
    if request.ckpt_path is not None:
        model = open_model(request, "formula")
        network, path = _on_raw_columns(model), data.path or model.source.options.path
        if data.path is None and (reason := model.source.why_unavailable("path")):
            raise UsageError(f"{reason} Name a table with `path`.")
        data = replace(data, **vars(table_options(request, model, str(path))))
        data = replace(data, path=path, target=[*model.targets])
    if data.path is None:
        raise UsageError(
            "qtorch formula needs `path`, a table of numbers, and `target`, the column to explain."
        )
    if arrays.holds_arrays(data.path):
        table, targets = read_training_table(_as_frame(data.path), data.target or -1, data.table)
    else:
        table, targets = read_training_table(data.path, data.target, data.table)
    y = _target(table, targets)
    if network is None:
        x = _inputs(table, targets)
    else:
        positions = select(model.features, table.names, "ckpt_path")
        x = pd.concat([_numbers(table, position) for position in positions], axis=1)
    x, y = _complete_rows(x, y, table.notes)
    say_notes(table.notes)
    say(f"Data:    {data.path} ({counted(len(x), 'row')}; {quote(y.name)} from {listing(x)})")
    seed = request.seed_everything or 0
    found = qtorch.find_formula(x, y, seconds=seconds, seed=seed, network=network)
    say(f"\n{found}\nLaTeX: {found.latex}")


def _as_frame(path: str) -> pd.DataFrame:
    """An .npz file's arrays as the columns x0, x1, ... and y."""
    x, y = arrays.read_arrays(path, targets=True)
    return pd.DataFrame(x.reshape(len(x), -1)).add_prefix("x").join(y)


def _numbers(table: Table, position: int, advice: str = "") -> pd.Series:
    _, unit = kind_of(table.columns[position], table.marks)
    return pd.Series(table.numbers(position, unit, advice), name=table.names[position])


def _target(table: Table, targets: list[int]) -> pd.Series:
    if len(targets) > 1:
        names = listing(table.names[position] for position in targets)
        raise UsageError(f"A formula has one `target`, not {names}. Run the command for each.")
    if kind_of(table.columns[targets[0]], table.marks)[0] != "number":
        raise UsageError(
            f"The target {quote(table.names[targets[0]])} does not hold numbers, so no formula "
            "gives it. Choose another column with `target`, or classify it with qtorch fit."
        )
    return _numbers(table, targets[0])


def _inputs(table: Table, targets: list[int]) -> pd.DataFrame:
    """The columns of numbers, with a note on the others."""
    columns, left_out = read_features(table, targets)
    numbers = {}
    for name, why in list(left_out.items()):
        is_label = name.startswith("Unnamed: ") or IDENTIFIER.fullmatch(" ".join(words(name)))
        # A column that counts 1, 2, 3 may be a variable of the formula rather than an index.
        if why == ROW_NUMBER and not is_label:
            numbers[name] = table.numbers(table.names.index(name))
            del left_out[name]
    for column in columns:
        if not isinstance(column.values, np.ndarray) or column.kind != "number":
            left_out[column.name] = "dates" if column.kind == "date" else "text"
        elif np.isnan(column.values).all():
            left_out[column.name] = "empty"
        else:
            numbers[column.name] = column.values
    remark = "Check `separator`."
    if left_out:
        reasons = [f"{quote(name)} ({why})" for name, why in left_out.items()]
        more = f" and {len(reasons) - 30} more" if len(reasons) > 30 else ""
        remark = f"Left out: {', '.join(reasons[:30])}{more}."
        if {ROW_NUMBER, "an identifier"} & set(left_out.values()):
            remark += " `numeric` keeps a column in."
        table.notes.append(remark)
    if not numbers:
        raise UsageError(f"The table has no column of numbers besides the target. {remark}")
    return pd.DataFrame({name: numbers[name] for name in table.names if name in numbers})


def _complete_rows(
    x: pd.DataFrame, y: pd.Series, notes: list[str]
) -> tuple[pd.DataFrame, pd.Series]:
    """The rows without missing values. An imputed value would break an exact formula."""
    gaps = pd.concat([x, y], axis=1).isna()
    kept = ~gaps.any(axis=1)
    where = listing(gaps.sum()[gaps.any()].sort_values(ascending=False, kind="stable").index)
    if not kept.any():
        raise UsageError(f"Every row has a gap, in {where}. Leave columns out with `ignore`.")
    if not kept.all():
        notes.append(f"Left out {counted(int((~kept).sum()), 'row')} with gaps in {where}.")
    return x[kept], y[kept]


@torch.no_grad()
def _on_raw_columns(model: TrainedModel) -> QSPKAN:
    """The run's network, changed to take and give values in the table's own units."""
    network, features = model.network, model.codec.features
    if model.options.solver != "lm" or not isinstance(network, QSPKAN):
        raise UsageError(
            "qtorch formula reads only a network that was trained with `solver=lm`. "
            "Leave out `ckpt_path`, and name the table with `path`."
        )
    if others := [feature.name for feature in features if feature.kind != "number"]:
        raise UsageError(
            f"The run's inputs {listing(others)} are not numbers, so its network is no formula. "
            "Leave out `ckpt_path`, and name the table with `path`."
        )
    first, last = network.maps[0], network.maps[-1]
    first.weight /= first.weight.new_tensor([feature.scale for feature in features])
    first.bias -= first.weight * first.weight.new_tensor([feature.center for feature in features])
    scale = torch.tensor(model.codec.target_scale)
    last.weight *= scale
    last.bias.mul_(scale).add_(torch.tensor(model.codec.target_center))
    return network
