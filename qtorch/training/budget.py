"""What a Trainer's loops will cost, and a callback that stops them within the budget."""

import functools
import math
from collections.abc import Sequence

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor, nn

import qtorch
from qtorch.backends.backend import Backend
from qtorch.billing.cost import BudgetExceeded, Cost
from qtorch.training.data import TableData
from qtorch.training.errors import OutOfBudget, UsageError


def _limited(batches: int, limit: float) -> int:
    """Lightning reads a whole number as a count of batches, and a float as a share of them."""
    return min(batches, limit) if isinstance(limit, int) else int(batches * limit)


class Budget(Callback):
    """Prices each batch before it runs, over all processes, so that they stop together.

    A training step is priced with its backward pass: a forward pass alone would be wasted money.
    """

    def __init__(self, network: nn.Module, backend: Backend, data: TableData) -> None:
        self.network, self.backend, self.data = network, backend, data
        self._price = functools.cache(self._estimate)

    def evaluation_cost(self, part: str) -> Cost:
        """The cost of one pass over a part, which takes one call."""
        rows = len(self.data.parts[part][0]) if part in self.data.parts else 0
        return self._price(rows, False)

    def fit_cost(self, trainer: Trainer, open_epoch: bool) -> tuple[Cost, int]:
        """The cost of the rest of a fit if nothing stops it early, and its number of batches.

        Args:
            trainer: A Trainer whose epoch and step counters are where the fit starts.
            open_epoch: Whether the previous epoch has yet to be validated.
        """
        last_epoch = math.inf if trainer.max_epochs == -1 else trainer.max_epochs or 0
        last_step = math.inf if trainer.max_steps == -1 else trainer.max_steps
        if last_epoch == last_step == math.inf or trainer.val_check_interval != 1.0:
            raise UsageError(
                "A fit on hardware must have a known cost. Give `trainer.max_epochs` or "
                "`trainer.max_steps`, and leave out `trainer.val_check_interval`."
            )
        validation = self.evaluation_cost("validation") * _limited(1, trainer.limit_val_batches)
        prices, skip = self._step_prices(trainer), self.data.skip
        total = validation if open_epoch else Cost()
        batches, epoch, step = 0, trainer.current_epoch, trainer.global_step
        while epoch < last_epoch and step < last_step:
            planned = prices[skip:][: _limited(len(prices) - skip, trainer.limit_train_batches)]
            room = (last_step - step) * trainer.accumulate_grad_batches
            run = planned[: int(min(room, len(planned)))]
            if not run:
                break
            total, batches, epoch, skip = sum(run, total), batches + len(run), epoch + 1, 0
            step += math.ceil(len(run) / trainer.accumulate_grad_batches)
            if len(run) == len(planned) and epoch % (trainer.check_val_every_n_epoch or 1) == 0:
                total += validation
        return total, batches

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Sequence[Tensor], batch_idx: int
    ) -> None:
        self._require_budget(trainer, self._step_prices(trainer)[self.data.skip + batch_idx])

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_budget(trainer, self.evaluation_cost("validation"))

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_budget(trainer, self.evaluation_cost("test"))

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_budget(trainer, self.evaluation_cost("predict"))

    def _step_prices(self, trainer: Trainer) -> list[Cost]:
        """The cost of each batch of a whole epoch."""
        processes = trainer.world_size
        sizes = [stop - start for start, stop in self.data.batches("train", 1).whole_batches]
        prices = {
            size: sum(
                (self._price((size + k) // processes, True) for k in range(processes)), Cost()
            )
            for size in set(sizes)
        }
        return [prices[size] for size in sizes]

    def _estimate(self, rows: int, backward: bool) -> Cost:
        if not rows:
            return Cost()
        x = next(iter(self.data.parts.values()))[0]
        batch, weight = x[torch.arange(rows) % len(x)], next(self.network.parameters())
        batch = batch.to(weight if batch.is_floating_point() else weight.device)
        # Pricing needs autograd, which Lightning turns off to evaluate. Pricing also runs dropout,
        # which must not advance the run's random generator.
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            return qtorch.estimate_cost(self.network, batch, self.backend, backward=backward)

    def _require_budget(self, trainer: Trainer, cost: Cost) -> None:
        refusal = None
        try:
            self.backend.check_budget(cost)
        except BudgetExceeded as error:
            refusal = error
        if trainer.strategy.reduce_boolean_decision(refusal is not None, all=False):
            stop = OutOfBudget(str(refusal or f"Another process cannot afford {cost}."))
            stop.dollars = cost.dollars
            for note in getattr(refusal, "__notes__", []):
                stop.add_note(note)
            raise stop
