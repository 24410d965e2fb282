"""The LightningModule that trains a network by its recipe."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, distributed, nn

from qtorch.training.defaults import Recipe, lr_factor, make_optimizer, training_loss
from qtorch.training.metrics import scores
from qtorch.training.own_network import OWN, PLAIN_RECIPE, as_rows

_IDENTITY = nn.Identity()
#: A batch's index, and its outputs followed by any targets and weights.
_Evaluated = tuple[int, tuple[Tensor, ...]]


class TableModule(LightningModule):
    """Trains a network on `(x, y)` batches: float targets, or integer class indices.

    A step logs nothing and never waits for the device. Each epoch logs `train_loss`, `val_loss`
    and `val_r2` or `val_accuracy`, computed over the rows of all processes together.

    Args:
        network: Maps a batch to `(rows, targets)` or to one logit for each class.
        recipe: The optimiser's settings and the schedule. By default Adam, with a rate that
            rises to 0.01 and falls as a cosine over the Trainer's epochs.

    Attributes:
        figures: What was logged in the current epoch.
        outputs: The network's outputs in the last validation, test or prediction, on the CPU.
        targets: The targets of those rows, if they have any.

    Examples:
        >>> from lightning import Trainer
        >>> from qtorch.training import TableData
        >>> rows = torch.randn(64, 2), torch.randn(64, 1)
        >>> module = TableModule(nn.Linear(2, 1))
        >>> trainer = Trainer(max_epochs=1, accelerator="cpu", barebones=True)
        >>> trainer.fit(module, TableData({"train": rows, "validation": rows}))
        >>> sorted(module.figures)
        ['learning_rate', 'train_loss', 'val_loss', 'val_r2']
    """

    def __init__(self, network: nn.Module, recipe: Recipe = PLAIN_RECIPE) -> None:
        super().__init__()
        self.network, self.recipe = network, recipe
        self.figures: dict[str, float] = {}
        self.outputs = self.targets = torch.empty(0)
        #: By parameter name, the moments that the optimiser starts from when a run resumes.
        self.optimizer_state: dict[str, dict[str, Tensor]] = {}
        #: The batches of this epoch that an interrupted run had finished.
        self.skipped = 0
        self._losses: list[Tensor] = []
        self._evaluated: list[_Evaluated] = []
        self._peaks: list[tuple[dict[str, object], float]] = []
        self._factor = 1.0

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning stores the running hook's name on the module some 45 times a step. A string is
        # no parameter or buffer, so skip nn.Module's checks, which are much of a step's overhead.
        if (value is None or type(value) is str) and name in self.__dict__:
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = not str(self.trainer.precision).endswith("mixed")
        optimizer = make_optimizer(self.network, self.recipe, fused)
        names = enumerate(self._parameter_names(optimizer))
        state = {k: self.optimizer_state[name] for k, name in names if name in self.optimizer_state}
        # `param_groups` is not restored, so that a learning rate given on resuming takes effect.
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        self._peaks = [(group, group["lr"]) for group in optimizer.param_groups]
        return optimizer

    def named_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        """The optimiser's state dict by parameter name, so that its groups may change later."""
        stored, names = optimizer.state_dict(), self._parameter_names(optimizer)
        return stored | {"state": {names[k]: moments for k, moments in stored["state"].items()}}

    def on_train_epoch_start(self) -> None:
        self.figures = {}

    def training_step(self, batch: Sequence[Tensor], batch_idx: int) -> Tensor:
        self._factor = lr_factor(self.recipe, self._progress(batch_idx))
        for group, peak in self._peaks:
            group["lr"] = peak * self._factor
        network, (x, y, *weights) = self.network, batch
        if self.recipe.network["form"] == OWN:
            network, x = _IDENTITY, self._outputs(x, y)
        loss = training_loss(network, x, y, self.recipe, *weights)
        self._losses.append(loss.detach())
        return loss

    def on_train_epoch_end(self) -> None:
        loss = self.trainer.strategy.reduce(torch.stack(self._losses).mean())
        self._losses.clear()
        rate = self.recipe.learning_rate * self._factor
        self._record({"train_loss": loss.item(), "learning_rate": rate})

    def predict_step(self, batch: Sequence[Tensor], batch_idx: int) -> None:
        x, *y = batch
        if len(x):
            outputs = self._outputs(x, y[0] if y else None)
            self._evaluated.append((batch_idx, tuple(tensor.cpu() for tensor in [outputs, *y])))

    validation_step = test_step = predict_step

    def on_predict_epoch_end(self) -> None:
        self._gather()

    def on_validation_epoch_end(self) -> None:
        self._score("val")

    def on_test_epoch_end(self) -> None:
        self._score("test")

    def _outputs(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        spec = self.recipe.network
        classes = spec.get("classes", False) if y is None else not y.is_floating_point()
        width = spec.get("outputs") if y is None or classes else y[0].numel()
        return as_rows(self.network(x), len(x), width, classes, spec.get("probabilities", False))

    def _parameter_names(self, optimizer: torch.optim.Optimizer) -> list[str]:
        names = {parameter: name for name, parameter in self.network.named_parameters()}
        return [names[p] for group in optimizer.param_groups for p in group["params"]]

    def _progress(self, batch_idx: int) -> float:
        """How much of the run is done in the middle of this step, from 0 to 1."""
        trainer = self.trainer
        max_epochs, max_steps = trainer.max_epochs or -1, trainer.max_steps
        by_steps = (trainer.global_step + 0.5) / max_steps if max_steps > 0 else 0.0
        if max_epochs < 0 < max_steps:
            return by_steps
        within = (self.skipped + batch_idx + 0.5) / (self.skipped + trainer.num_training_batches)
        # A run without an end repeats the recipe's schedule.
        epochs = max_epochs if max_epochs > 0 else self.recipe.max_epochs
        return max(by_steps, (trainer.current_epoch % epochs + within) / epochs)

    def _gather(self) -> list[Tensor]:
        """Join the batches of all processes in the order of the rows, with none counted twice."""
        pieces, self._evaluated = self._evaluated, []
        if self.trainer.world_size > 1:
            shares: list[list[_Evaluated]] = [[] for _ in range(self.trainer.world_size)]
            distributed.all_gather_object(shares, pieces)
            pieces = sorted((piece for share in shares for piece in share), key=lambda p: p[0])
        columns = zip(*(tensors for _, tensors in pieces), strict=True)
        self.outputs, *targets = (torch.cat(column) for column in columns)
        self.targets = targets[0] if targets else torch.empty(0)
        return [self.outputs, *targets]

    def _score(self, prefix: str) -> None:
        found = scores(*self._gather())
        self._record({f"{prefix}_{name}": value for name, value in found.items()})

    def _record(self, figures: dict[str, float]) -> None:
        self.figures |= figures
        if self.trainer.loggers:
            self.log_dict(figures)
        else:
            # Callbacks read the metrics here; `log` would cost more than a small epoch's steps.
            self.trainer.callback_metrics.update({k: torch.tensor(v) for k, v in figures.items()})
