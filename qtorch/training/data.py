"""The Lightning data module for encoded tables."""

from collections.abc import Mapping, Sequence

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from qtorch.training.batches import Batches
from qtorch.training.errors import UsageError
from qtorch.training.trained import EVALUATION_ROWS


class TableData(LightningDataModule):
    """Serves tensors in batches, shared out between the processes of a run.

    Args:
        parts: `(x, y)` under any of "train", "validation" and "test", and `(x,)` under "predict".
        batch_size: The rows in a training step, over all processes.
        seed: Decides the order of the training rows in each epoch.
        whole_sets: Evaluate each part in one call on one process, for a backend that charges by
            the call and not by the row.
    """

    def __init__(
        self,
        parts: Mapping[str, Sequence[Tensor]],
        batch_size: int = 256,
        *,
        seed: int = 0,
        whole_sets: bool = False,
    ) -> None:
        super().__init__()
        self.parts, self.batch_size, self.seed = parts, batch_size, seed
        self.whole_sets = whole_sets
        #: The batches that an interrupted run had finished in the epoch that comes next.
        self.skip = 0

    def batches(self, part: str, rank: int = 0, processes: int = 1) -> Batches:
        """One process's batches of a part."""
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        tensors = [tensor.to(device) for tensor in self.parts[part]]
        if part != "train":
            size = len(tensors[0]) if self.whole_sets else EVALUATION_ROWS * processes
            sharing = 1 if self.whole_sets else processes
            return Batches(tensors, max(size, 1), rank=rank, processes=sharing)
        batches = Batches(
            tensors, self.batch_size, seed=self.seed, rank=rank, processes=processes, skip=self.skip
        )
        smallest = min(stop - start for start, stop in batches.whole_batches)
        if smallest < processes:
            raise UsageError(
                f"A batch of {smallest} rows cannot be shared between {processes} processes. "
                "Raise --model.batch_size or lower --trainer.devices."
            )
        return batches

    def train_dataloader(self) -> Batches:
        return self._own("train")

    def val_dataloader(self) -> Batches | list[Batches]:
        return self._own("validation") if "validation" in self.parts else []

    def test_dataloader(self) -> Batches:
        return self._own("test")

    def predict_dataloader(self) -> Batches:
        return self._own("predict")

    def _own(self, part: str) -> Batches:
        if self.trainer is None:
            return self.batches(part)
        return self.batches(part, self.trainer.global_rank, self.trainer.world_size)
