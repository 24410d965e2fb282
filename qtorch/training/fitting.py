"""Fitting: from a run that has been started to its best weights and their scores."""

from dataclasses import replace

from lightning.pytorch.callbacks import Timer

from qtorch.backends.backend import Backend
from qtorch.training.baselines import baseline_outputs
from qtorch.training.callbacks import RunCheckpoint, progress_bar
from qtorch.training.metrics import Scores, model_scores
from qtorch.training.model_runner import ModelRunner
from qtorch.training.options import Request
from qtorch.training.run import TrainingRun
from qtorch.training.solving import solve_run


class FitJob(ModelRunner):
    """A run on a backend, ready to be priced, trained and tested. Creating a job is free."""

    def __init__(self, request: Request, run: TrainingRun, backend: Backend) -> None:
        model = run.model
        if backend.billed and model.options.batch_size is None:
            # A step's cost hardly depends on its rows, so the fewest steps are the cheapest.
            model.recipe = replace(model.recipe, batch_size=len(run.parts["train"][0]))
        parts = run.parts | {"test": run.parts[run.scored_part]}
        super().__init__(request, model, backend, parts, run.state.seed)
        self.checkpoint = RunCheckpoint(run, self.module, self.data, every_step=backend.billed)
        overrides = run.state.trainer | {"max_epochs": run.max_epochs, "enable_checkpointing": True}
        self.run, self.trainer = run, self.make_trainer(self.checkpoint, **overrides)
        self.trainer.limit_test_batches = 1.0  # The baselines are scored on all test rows.
        self.checkpoint.restore(self.trainer)

    @property
    def validation_pending(self) -> bool:
        """Whether the run that this one resumes stopped in a validation."""
        trainer, run = self.trainer, self.run
        due = run.state.epoch % (trainer.check_val_every_n_epoch or 1) == 0
        return run.epoch_is_open and due and self._validates

    @property
    def _validates(self) -> bool:
        return "validation" in self.run.parts and self.trainer.limit_val_batches != 0

    @property
    def _seconds(self) -> float | None:
        """The seconds left of `Trainer(max_time=...)`, which Lightning keeps in a `Timer`."""
        callbacks = self.trainer.callbacks  # type: ignore[attr-defined]
        return next((c.time_remaining() for c in callbacks if isinstance(c, Timer)), None)

    def train(self) -> None:
        """Train until the run's limit, by gradient descent or by the solver."""
        if self.run.model.options.solver == "lm":
            shown = self.request.trainer.get("enable_progress_bar", True)
            with progress_bar("Solving", "stage", shown) as bar:
                solve_run(self.run, bar, self._seconds)
            return
        state = self.run.state
        if state.fine_tunes and not state.step and self._validates and not self.backend.billed:
            self.evaluate(self.trainer, "validation")  # Sets the best loss before any step.
            state.waited = 0
        if self.validation_pending:
            self.evaluate(self.trainer, "validation")
        if self.run.epoch_is_open:
            self.checkpoint.close_epoch(self.trainer)
            self.run.save()
        if not self.run.out_of_patience:
            self.trainer.fit(self.module, self.data)

    def test(self) -> Scores:
        """Score the best weights beside the baselines and save the run, if it has a folder."""
        run, model = self.run, self.run.model
        with run.using(run.state.best_weights):
            outputs, _ = self.evaluate(self.trainer, "test")
        run.state.closed = True
        if run.folder is None:
            return {}
        run.save()
        (x, y), (new_x, new_y) = run.parts["train"], run.parts[run.scored_part]
        scores = model_scores(model, outputs, new_y)
        x, new_x = (rows if rows.is_floating_point() else rows.float() for rows in (x, new_x))
        x, new_x = x.flatten(1), new_x.flatten(1)
        for name, found in baseline_outputs(x, y, new_x, model.codec.n_outputs).items():
            scores |= model_scores(model, found, new_y, name)
        run.folder.write_scores(scores)
        run.folder.write_plot(model, outputs, new_y, run.state.best_epoch)
        return scores
