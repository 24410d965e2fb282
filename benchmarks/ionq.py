"""Planning the tasks that IonQ would get, and emulating them. No peer does either."""

from collections.abc import Callable, Iterable
from functools import partial

from benchmarks.harness import Case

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


def emulator():
    from qtorch.backends import IonQEmulator

    return IonQEmulator(seed=0)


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
    for table, backend in [("IonQ planning", planner), ("IonQ emulator", emulator)]:
        for name in MODELS:
            for work, train in [("forward", False), ("parameter-shift step", True)]:
                yield Case(
                    table, f"{name}, {work}", {"qtorch": partial(call, name, backend, train)}
                )
