"""Batches sliced from tensors. A DataLoader's row-by-row collation would outlast the model."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from qtorch.training.errors import UsageError
from qtorch.training.trained import EVALUATION_ROWS


def _edges(start: int, stop: int, parts: int) -> list[int]:
    return [start + (stop - start) * k // parts for k in range(parts + 1)]


class Batches:
    """Near-equal batches of at most `size` rows, of which each process takes its share.

    Every process gets the same number of batches, and every row goes to exactly one process.

    Args:
        tensors: Tensors with one row for each example.
        size: The rows in a batch, over all processes.
        seed: Shuffle the rows, in an order that depends on this and the epoch alone.
        rank: The number of this process.
        processes: How many processes share each batch. A rank beyond that gets no rows.
        skip: Leave out this many batches, which an interrupted epoch has trained on.

    Examples:
        >>> [rows.tolist() for (rows,) in Batches([torch.arange(5)], 3)]
        [[0, 1], [2, 3, 4]]
    """

    #: Lightning reads this attribute from any loader that has a `sampler`.
    batch_sampler = None

    def __init__(
        self,
        tensors: Sequence[Tensor],
        size: int,
        *,
        seed: int | None = None,
        rank: int = 0,
        processes: int = 1,
        skip: int = 0,
    ) -> None:
        self.tensors, self.seed, self.epoch = tensors, seed, 0
        self.rows = len(tensors[0])
        self.whole_batches = list(pairwise(_edges(0, self.rows, -(-self.rows // size) or 1)))
        self.spans = [
            _edges(start, stop, processes)[rank : rank + 2] if rank < processes else [0, 0]
            for start, stop in self.whole_batches[skip:]
        ]

    @property
    def sampler(self) -> "Batches":
        """Lightning announces each epoch through `sampler.set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass."""
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.spans)

    def __iter__(self) -> Iterator[tuple[Tensor, ...]]:
        if self.seed is None or len(self.whole_batches) == 1:
            for start, stop in self.spans:
                yield tuple(tensor[start:stop] for tensor in self.tensors)
            return
        # The CPU generator keeps 32 bits of a seed. The large factor gives each run its own orders.
        generator = torch.Generator().manual_seed((self.seed * 1_000_003 + self.epoch) % 2**32)
        order = torch.randperm(self.rows, generator=generator).to(self.tensors[0].device)
        for start, stop in self.spans:
            chosen = order[start:stop]
            yield tuple(tensor.index_select(0, chosen) for tensor in self.tensors)


class TableData(LightningDataModule):
    """Serves tensors in batches, shared out between the processes of a run.

    Args:
        parts: `(x, y)` under any of "train", "validation" and "test", and `(x,)` under "predict".
            A third tensor weighs the rows.
        batch_size: The rows in a training step, over all processes.
        seed: Decides the order of the training rows in each epoch.
        whole_sets: Evaluate each part in one call on one process, for a backend that charges by
            the call and not by the row.
        evaluation_rows: Otherwise, the rows in each call that evaluates.

    Examples:
        >>> data = TableData({"train": (torch.randn(10, 3), torch.randn(10, 1))}, batch_size=4)
        >>> [len(x) for x, y in data.train_dataloader()]
        [3, 3, 4]
    """

    def __init__(
        self,
        parts: Mapping[str, Sequence[Tensor]],
        batch_size: int = 256,
        *,
        seed: int = 0,
        whole_sets: bool = False,
        evaluation_rows: int = EVALUATION_ROWS,
    ) -> None:
        super().__init__()
        self.parts, self.batch_size, self.seed = parts, batch_size, seed
        self.whole_sets, self.evaluation_rows = whole_sets, evaluation_rows
        #: The batches that an interrupted run had finished in the epoch that comes next.
        self.skip = 0

    def batches(self, part: str, processes: int | None = None) -> Batches:
        """This process's batches of a part, or those of the first of so many `processes`."""
        trainer = self.trainer
        device = trainer.strategy.root_device if trainer else torch.device("cpu")
        rank = trainer.global_rank if trainer and not processes else 0
        processes = processes or (trainer.world_size if trainer else 1)
        tensors = [tensor.to(device) for tensor in self.parts[part]]
        if part != "train":
            size = len(tensors[0]) if self.whole_sets else self.evaluation_rows * processes
            sharing = 1 if self.whole_sets else processes
            return Batches(tensors, max(size, 1), rank=rank, processes=sharing)
        batches = Batches(
            tensors, self.batch_size, seed=self.seed, rank=rank, processes=processes, skip=self.skip
        )
        smallest = min(stop - start for start, stop in batches.whole_batches)
        if smallest < processes:
            raise UsageError(
                f"A batch of {smallest} rows cannot be shared between {processes} processes. "
                "Raise `batch_size` or lower `trainer.devices`."
            )
        return batches

    def transfer_batch_to_device(
        self, batch: Sequence[Tensor], device: torch.device, dataloader_idx: int
    ) -> Sequence[Tensor]:
        return batch  # `batches` has moved the whole part, once.

    def train_dataloader(self) -> Batches:
        return self.batches("train")

    def val_dataloader(self) -> Batches | list[Batches]:
        return self.batches("validation") if "validation" in self.parts else []

    def test_dataloader(self) -> Batches:
        return self.batches("test")

    def predict_dataloader(self) -> Batches:
        return self.batches("predict")
