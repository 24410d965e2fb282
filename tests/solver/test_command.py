"""The solver under `qtorch fit`."""

import numpy as np
import pandas as pd
import pytest

from qtorch.training import load, solve
from tests.solver.samples import SQUARE, bump, sample
from tests.training.commands import train

OPTIONS = "--data.path f.csv --model.solver lm --model.widths [2,1,1]"


@pytest.fixture(autouse=True)
def _table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(sample(bump, SQUARE, 400)[0])


def write(x):
    pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "f": bump(*x.T)}).to_csv("f.csv", index=False)


def worst_error(checkpoint):
    truth, predicted = load(checkpoint).compare()
    return np.abs(truth - predicted).max()


def test_an_interrupted_run_keeps_its_best_fit_and_resumes(monkeypatch):
    def interrupted_solve(*arguments, callback, **options):
        def interrupt_when_exact(report):
            callback(report)
            if report.relative_error < 1e-8:
                raise KeyboardInterrupt

        return solve(*arguments, callback=interrupt_when_exact, **options)

    with monkeypatch.context() as patch:
        patch.setattr("qtorch.training.solving.solve", interrupted_solve)
        run = train("runs", OPTIONS, status=130)
    assert worst_error(run.best) < 1e-6
    assert worst_error(run.last) < 1e-6
    assert worst_error(train("runs", "--ckpt_path", run.last).best) < 1e-9


def test_the_trainers_time_limit_ends_the_search():
    run = train("runs", OPTIONS, "--trainer.max_time 00:00:00:00")
    assert len(run.history) == 1
    assert run.scores["model"]["r2"] > 0.3


def test_the_summary_says_when_its_scores_do_not_hold_between_the_rows():
    assert "do not settle" not in "".join(vars(train("runs", OPTIONS))[k] for k in ("out", "err"))
    write(np.stack(np.meshgrid(*[np.linspace(-1, 1, 9)] * 2), -1).reshape(-1, 2))
    run = train("runs", OPTIONS)
    assert "do not settle" in run.out + run.err
