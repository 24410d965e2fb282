"""`qtorch fit`."""

import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path

from qtorch.backends.backend import Backend
from qtorch.billing.cost import BudgetExceeded, Cost, exact_dollars
from qtorch.hardware.braket import hybrid_job
from qtorch.messages import counted
from qtorch.training.command.spending import FREE, billed, make_backend, print_estimate
from qtorch.training.command.summary import (
    print_fits_summary,
    print_run_header,
    print_run_summary,
    report_fit,
)
from qtorch.training.errors import Diverged, OutOfBudget, UsageError
from qtorch.training.fitting import FitJob
from qtorch.training.folds import each_fit
from qtorch.training.metrics import Scores, mean_and_spread
from qtorch.training.options import FILE_OPTIONS, TUNING, Request
from qtorch.training.run import TrainingRun
from qtorch.training.run_folder import RunFolder
from qtorch.training.starting import new_run, run_from_checkpoint

_HARDWARE_OPTIONS = ("default_root_dir", "accelerator", "devices", "num_nodes", "strategy")
# After this many epochs the top-hat is learnt as well as shot noise allows; more only cost money.
_BILLED_TOP_HAT_EPOCHS = 80


def fit(request: Request) -> None:
    """Train, keep the best weights, test them, and print the summary."""
    backend, requests = make_backend(request), each_fit(request)
    job = _prepare_job(requests[0], backend)
    print_run_header(job.run)
    print_estimate(
        request,
        backend,
        lambda: _price(chain([job], (_prepare_job(r, backend) for r in requests[1:]))),
    )
    if request.estimate_only:
        return
    root, parent, results = job.trainer.default_root_dir, None, []
    if len(requests) > 1 and job.trainer.is_global_zero:
        parent = RunFolder(root)
        parent.write_config(
            _saved_config(request, job.run) | _fold_and_repeat_options(request), job.run.model
        )
        root = str(parent.path)
    try:
        with billed(request, backend):
            for number, fit_request in enumerate(requests):
                job = _prepare_job(fit_request, backend) if number else job
                results.append(_train(job, root))
                if parent is not None:
                    report_fit(job.run, results[-1], len(results), len(requests))
            if parent is None:
                print_run_summary(job.run, results[0])
            else:
                parent.write_scores(*mean_and_spread(results))
                print_fits_summary(request, job.run, results, parent)
    except BaseException as stop:
        run = job.run
        if not job.trainer.is_global_zero and isinstance(stop, BudgetExceeded | Diverged):
            return  # Every process raises these errors, and only rank 0 reports them.
        if run.folder is not None and run.folder.checkpoints and not run.state.closed:
            with suppress(UsageError):  # The first failure is the one to report.
                run.save(last=False)
                stop.add_note(_resume_instructions(request, run, run.folder.path, stop))
        raise


def _prepare_job(request: Request, backend: Backend) -> FitJob:
    """One fit, checked and ready. Nothing is written or spent yet."""
    measured = backend.billed or _is_noisy(request)
    if request.ckpt_path is not None:
        run = run_from_checkpoint(request, request.ckpt_path, measured)
    else:
        run = new_run(request if "path" in request.data else _for_top_hat(request), measured)
        if backend.billed and "path" not in request.data and run.model.options.bare:
            run.model.recipe = replace(run.model.recipe, max_epochs=_BILLED_TOP_HAT_EPOCHS)
    job = FitJob(request, run, backend)
    if run.model.options.solver == "lm":
        _check_solvable(request, job.trainer.world_size)
    job.data.batches("train", job.trainer.world_size)  # Refuses batches too small to share.
    return job


def _is_noisy(request: Request) -> bool:
    return "shots" in request.backend or "noise_model" in request.backend


def _train(job: FitJob, root: str) -> Scores:
    request, run = job.request, job.run
    if job.trainer.is_global_zero:
        run.folder = RunFolder(root, request.trainer.get("enable_checkpointing", True))
        if request.fold is None:  # No config could reproduce a single fold.
            run.folder.write_config(_saved_config(request, run), run.model)
        run.folder.write_split(run.model)
    run.save()
    job.train()
    return job.test()


def _for_top_hat(request: Request) -> Request:
    """Without a table, the model is the paper's bare circuit unless the options call for a KAN."""
    if stray := [name for name in request.data if name in (*FILE_OPTIONS.values(), "target")]:
        raise UsageError(f"--data.{stray[0]} needs --data.path, the table to train on.")
    asked = request.model
    kan = any(map(asked.get, ("widths", "degree", "mixing", "coherent")))
    kan |= asked.get("solver") == "lm" or "network" in asked
    if asked.get("architecture", "qsp-kan" if kan else "fourier-qnn") == "qsp-kan":
        return request
    return replace(request, model={"architecture": "fourier-qnn", "bare": True} | asked)


def _check_solvable(request: Request, processes: int) -> None:
    if request.backend_name != "simulator" or _is_noisy(request):
        raise UsageError(
            "--model.solver lm needs exact gradients, so it runs on the simulator alone. Fit "
            "without --backend options, then give them to qtorch test or qtorch predict."
        )
    if unused := [name for name in (*TUNING, "dropout") if name in request.model]:
        raise UsageError(f"--model.solver lm has no use for --model.{unused[0]}. Leave it out.")
    if processes > 1:
        raise UsageError("--model.solver lm runs in one process. Leave out --trainer.devices.")


def _price(jobs: Iterable[FitJob]) -> tuple[Cost, str]:
    total, steps = Cost(), 0
    for job in jobs:
        cost, batches = job.budget.fit_cost(job.trainer, job.validation_pending)
        total, steps = total + cost + job.budget.evaluation_cost("test"), steps + batches
    return total, f"{counted(steps, 'training step')} with validation and the closing test"


def _resume_instructions(
    request: Request, run: TrainingRun, folder: Path, stop: BaseException
) -> str:
    """Where the weights are, and a command with the options that a checkpoint does not keep."""
    options: dict[str, object] = {"ckpt_path": folder / "last.ckpt"}
    if run.model.is_own:
        options["model.network"] = request.own_network
    options |= {f"backend.{name}": value for name, value in request.backend.items()}
    options |= {
        f"trainer.{k}": request.trainer[k] for k in _HARDWARE_OPTIONS if k in request.trainer
    }
    if isinstance(stop, Diverged):
        options["model.learning_rate"] = f"{run.model.recipe.learning_rate / 10:g}"
    condition = ""
    if isinstance(stop, OutOfBudget):
        condition = ", with a new budget"
        if hybrid_job.current() and request.backend.get("resume", True):
            options["backend.max_cost"] = "USD"
            condition = " in a later job, raise the cap, which covers this job's spending too"
        elif Cost(stop.dollars).exceeds(request.backend["max_cost"]):
            options["backend.max_cost"] = "USD"
            condition = f", raise the cap to at least {exact_dollars(stop.dollars)}"
    values = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in options.items()}
    words = [word for name, value in values.items() for word in (f"--{name}", value)]
    return (
        f"The best weights, from epoch {run.state.best_epoch:,}, are in "
        f"{folder / 'best.ckpt'}. To go on from the last checkpoint{condition}:\n"
        f"  qtorch fit {shlex.join(words)}"
    )


def _saved_config(request: Request, run: TrainingRun) -> dict[str, object]:
    """The options that repeat this run. A backend that could spend money is left out."""
    config = {
        "seed_everything": run.state.seed,
        "data": asdict(run.model.source.options),
        "model": asdict(run.model.options),
        "trainer": run.state.trainer | request.trainer,
        "backend": request.backend if request.backend_name in FREE else {},
    }
    return {section: options for section, options in config.items() if options != {}}


def _fold_and_repeat_options(request: Request) -> dict[str, int]:
    given = {"folds": request.folds, "repeats": request.repeats}
    return {name: count for name, count in given.items() if count is not None}
