"""The interface through which the exporter sees a model."""

from typing import Protocol

import pandas as pd
from torch import Tensor, nn

from qtorch.training.provenance import Provenance
from qtorch.training.tables import Rows, TableCodec
from qtorch.training.tables.reading import TableLike


class ExportableModel(Protocol):
    """The members of `TrainedModel` that exporting uses. That class documents them.

    `TrainedModel.export` imports this package, so importing the class here would make a cycle.
    """

    network: nn.Module
    codec: TableCodec
    source: Provenance

    @property
    def dtype(self) -> str: ...

    @property
    def rows_on_cpu(self) -> int: ...

    def predict(self, table: TableLike) -> pd.DataFrame: ...

    def tensors(self, rows: Rows) -> tuple[Tensor, ...]: ...

    def as_rows(self, outputs: object, rows: int) -> Tensor: ...
