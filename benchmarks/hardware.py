"""Planning the tasks that a device would get, and emulating them. No peer does either.

python -m benchmarks hardware   the timings
python -m benchmarks.hardware   the top-hat, trained on the emulator from each of 20 seeds
"""

import argparse
import io
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

from benchmarks.harness import Case

CONFIG = Path(__file__).resolve().parents[1] / "training" / "emerald.yaml"
MODELS = {
    "FourierQNN(1), 100 rows": (lambda qtorch: qtorch.FourierQNN(1), 100),
    "QSPKANLayer(8, 8, 7), 1,000 rows": (lambda qtorch: qtorch.QSPKANLayer(8, 8, 7), 1000),
    "QSPKAN([8, 64, 1]), 10,000 rows": (lambda qtorch: qtorch.QSPKAN([8, 64, 1]), 10_000),
}


def planner():
    """A backend that writes every task, and answers zeros instead of running it."""
    import numpy as np

    from qtorch.backends import IonQEmulator

    class Planner(IonQEmulator):
        def measure(self, batches):
            for batch in batches:
                batch.tasks()
            return [np.zeros((b.size, b.packing.circuit.num_outputs)) for b in batches]

    return Planner()


def emulator(device: str):
    from qtorch.backends import Emulator

    return Emulator(device, seed=0)


def call(name: str, backend: Callable, train: bool) -> Callable[[], object]:
    """A forward pass, or a whole parameter-shift step."""
    import torch

    import qtorch

    build, rows = MODELS[name]
    model = build(qtorch)
    qtorch.set_backend(model, backend())
    x = torch.rand(rows, model.in_features)
    return (lambda: model(x).sum().backward()) if train else torch.no_grad()(lambda: model(x))


def cases() -> Iterable[Case]:
    tables = {
        "IonQ planning": planner,
        "IonQ emulator": partial(emulator, "Forte-1"),
        "Cepheus emulator": partial(emulator, "Cepheus"),
    }
    for table, backend in tables.items():
        for name in MODELS:
            for work, train in [("forward", False), ("parameter-shift step", True)]:
                yield Case(
                    table, f"{name}, {work}", {"qtorch": partial(call, name, backend, train)}
                )


def train_top_hat(seed: int, options: Sequence[str]) -> tuple[float, float]:
    """The exact R² of the best checkpoint of a fit on the emulator, and the dollars it takes."""
    from qtorch.training import load
    from qtorch.training.command import main
    from qtorch.training.provenance import top_hat

    with tempfile.TemporaryDirectory() as root, redirect_stdout(io.StringIO()) as printed:
        quiet = [f"--trainer.default_root_dir={root}", "--trainer.enable_progress_bar=false"]
        if status := main(
            ["fit", f"--config={CONFIG}", f"--seed_everything={seed}", *quiet, *options]
        ):
            raise SystemExit(status)
        model, table = load(next(Path(root).rglob("best.ckpt"))), top_hat()
    errors = model.predict(table).iloc[:, 0] - table["y"]
    dollars = re.findall(r"would have cost \$([\d,.]+)", printed.getvalue())[-1]
    return 1 - (errors**2).mean() / table["y"].var(ddof=0), float(dollars.replace(",", ""))


if __name__ == "__main__":
    from benchmarks.fitting import print_header, print_row

    parser = argparse.ArgumentParser(epilog="Other options go to qtorch fit.")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20))
    known, others = parser.parse_known_args()
    print_header("seed", "exact R²", "dollars")
    for seed in known.seeds:
        r2, dollars = train_top_hat(seed, others)
        print_row(seed, float(r2), f"{dollars:.2f}")
