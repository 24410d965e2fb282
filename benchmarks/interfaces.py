"""A user's hybrid network and table, through each interface that takes them."""

import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import torch
from torch import nn

from benchmarks.circuits import step
from benchmarks.harness import Case, process

QUBITS, FEATURES, BATCH = 5, 10, 128
TABLE = "table.csv"
#: Dollars that are never spent, as the tasks go to the tests' stand-in for Braket.
CAP = 1e6


def quantum_layer(ours):
    """Gates, nonlinear angles and two bases that no other benchmark has."""
    import pennylane as qml

    import qtorch

    @qml.qnode(qml.device("default.qubit", wires=QUBITS))
    def circuit(inputs, turns, couplings):
        for block in range(2):
            qml.AngleEmbedding(2 * torch.tanh(inputs), range(QUBITS), rotation="YX"[block])
            for k in range(QUBITS):
                qml.U2(*turns[block, k], k)
            for k in range(QUBITS - 1):
                (qml.IsingXY if block else qml.CRY)(couplings[block, k], [k, k + 1])
        return [qml.expval(qml.Y(k) if k % 2 else qml.Z(k) @ qml.Z(k + 1)) for k in range(4)]

    shapes = {"turns": (2, QUBITS, 2), "couplings": (2, QUBITS - 1)}
    return (qtorch.TorchLayer if ours else qml.qnn.TorchLayer)(circuit, shapes)


def hybrid(ours=True):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(FEATURES, QUBITS), quantum_layer(ours), nn.Linear(4, 1))


def table(rows):
    """Friedman's first function, in which five of the ten features matter."""
    import pandas as pd
    from sklearn.datasets import make_friedman1

    x, y = make_friedman1(rows, FEATURES, noise=1, random_state=0)
    return pd.DataFrame(x).add_prefix("x").assign(y=y).round(5)


def batches(frame):
    values = torch.tensor(((frame - frame.mean()) / frame.std()).to_numpy("float32"))
    return [(batch[:, :-1], batch[:, -1:]) for batch in values.split(BATCH)]


def loop(frame, ours):
    model = hybrid(ours)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for x, y in batches(frame):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()


def in_a_loop(rows, ours):
    return partial(loop, table(rows), ours)


def under_a_trainer(rows, ours):
    import logging

    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = hybrid(ours)

        def training_step(self, batch):
            return nn.functional.mse_loss(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    logging.disable(logging.INFO)
    warnings.filterwarnings("ignore", module="lightning")
    frame, trainer = table(rows), partial(lightning.Trainer, max_epochs=1, barebones=True)
    return lambda: trainer(accelerator="cpu").fit(Module(), iter(batches(frame)))


def in_an_estimator(rows, ours):
    from qtorch.training import QuantumRegressor

    if not ours:
        return in_a_loop(rows, ours)
    frame = table(rows)
    estimator = QuantumRegressor(network=hybrid, batch_size=BATCH, max_epochs=1)
    return partial(estimator.fit, frame.drop(columns="y"), frame.y)


def command(rows, options, script, ours):
    """`qtorch fit`, or a script that is given the file's data frame as `frame`."""
    table(rows).to_csv(TABLE, index=False)
    if ours:
        return process("-m", "qtorch", "fit", "--data.path", TABLE, *options)
    return process("-c", f"import pandas; frame = pandas.read_csv({TABLE!r}); {script}")


def on_the_command_line(rows, ours):
    options = [f"--model.network={__name__}.hybrid", f"--model.batch_size={BATCH}"]
    script = f"from {__name__} import loop; loop(frame, False)"
    return command(rows, [*options, "--trainer.max_epochs=1"], script, ours)


def folds(rows, ours):
    script = (
        "from sklearn import ensemble, model_selection; model_selection.cross_val_score("
        "ensemble.HistGradientBoostingRegressor(), frame.drop(columns='y'), frame.y, cv=3)"
    )
    return command(rows, ["--folds=3"], script, ours)


def accelerated(steps, ours):
    """Building PennyLane's model, converting it if `ours`, and its first steps."""
    import qtorch

    def run():
        model = hybrid(ours=False)
        if ours:
            qtorch.accelerate(model)
        one_step = step(model, torch.rand(BATCH, FEATURES))
        return [one_step() for _ in range(steps)][-1]

    return run


def trained(network):
    from qtorch.training import fit

    return fit(table(2000), network=network, max_epochs=2, enable_progress_bar=False)


def export(network):
    return partial(trained(network).export, "model.onnx")


def predict(network, rows, way):
    warnings.filterwarnings("ignore", ".*outside the training range")
    frame = table(rows).drop(columns="y")
    model = trained(network)
    if way == "predict":
        return lambda: model.predict(frame).prediction

    import onnxruntime

    model.export("model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession("model.onnx", options)
    feed = {name: column.to_numpy() for name, column in frame.items()}
    return lambda: session.run(["prediction"], feed)[0]


def read(suffix, rows, ours):
    import pandas as pd
    from scipy.io.arff import loadarff

    from qtorch.training.tables import prepare
    from tests.training.tables.test_files import workbook

    frame = table(rows)
    if suffix == "xlsx":
        path = workbook(Path.cwd(), {"Data": [list(frame), *frame.to_numpy().tolist()]})
        peer = partial(pd.read_excel, engine="calamine")
    else:
        path, peer = Path("table.arff"), loadarff
        header = "".join(f"@attribute {name} real\n" for name in frame)
        path.write_text(f"@relation r\n{header}@data\n{frame.to_csv(header=False, index=False)}")
    return partial(prepare if ours else peer, path)


def on_a_device(device, rows, work):
    import qtorch
    from qtorch.backends import Braket, Emulator
    from tests.hardware.braket.stand_in import stand_in

    layer, x = quantum_layer(ours=True), torch.rand(rows, QUBITS)
    if work == "submitted, forward":
        service = ExitStack()
        service.enter_context(stand_in(program_sets=True))
        qtorch.set_backend(layer, Braket(CAP, device))
        # The call keeps the service open. Rows that the journal knows would not be sent again.
        return torch.no_grad()(lambda: service and layer(torch.rand_like(x)))
    backend = qtorch.set_backend(layer, Emulator(device, seed=0))
    if work == "estimate_cost":
        return partial(qtorch.estimate_cost, layer, x, backend)
    return step(layer, x)


def beside(peer, make, *arguments):
    return {"qtorch": partial(make, *arguments, True), peer: partial(make, *arguments, False)}


def cases() -> Iterable[Case]:
    interfaces = {
        "a plain loop": in_a_loop,
        "your own Trainer": under_a_trainer,
        "QuantumRegressor": in_an_estimator,
        "qtorch fit": on_the_command_line,
    }
    for (name, make), rows in product(interfaces.items(), (500, 20_000)):
        contenders = beside("TorchLayer", make, rows)
        yield Case("One epoch of a hybrid network", f"{name}, {rows:,} rows", contenders)
    for row, steps in (("one step", 1), ("100 steps", 100)):
        yield Case("With `accelerate`", row, beside("TorchLayer", accelerated, steps), 2e-4)
    for rows in (500, 5000):
        contenders = beside("HistGradientBoosting", folds, rows)
        yield Case("`qtorch fit --folds 3`", f"{rows:,} rows", contenders)
    for name, network in (("default network", None), ("hybrid network", hybrid)):
        yield Case("Exporting", name, {"qtorch": partial(export, network)})
        for row, rows in (("one row", 1), ("20,000 rows", 20_000)):
            ways = {way: partial(predict, network, rows, way) for way in ("predict", "ONNX")}
            yield Case("Serving", f"{name}, {row}", ways, 1e-2)
    for suffix, rows in product(("xlsx", "ARFF"), (500, 20_000)):
        contenders = beside("pandas or SciPy, reading alone", read, suffix, rows)
        yield Case("Reading, splitting and encoding", f"{suffix}, {rows:,} rows", contenders)
    for device, rows in product(("Garnet", "Cepheus"), (10, 1000)):
        for work in ["estimate_cost", "emulated step", *["submitted, forward"] * (rows == 10)]:
            ours = {"qtorch": partial(on_a_device, device, rows, work)}
            yield Case("The hybrid's layer on a device", f"{device}, {rows:,} rows, {work}", ours)
