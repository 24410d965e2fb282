"""From the `--backend.*` options to a backend, and what it costs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import distributed

import qtorch
from qtorch.backends.backend import Backend
from qtorch.billing.cost import Cost, exact_dollars
from qtorch.checks import check_choice
from qtorch.hardware.braket import hybrid_job
from qtorch.training.command.summary import say
from qtorch.training.errors import OutOfBudget, UsageError
from qtorch.training.options import Request

#: The backends that a saved config may name, because they are known to be free.
FREE = ("simulator", "emulator", "ionq-emulator")
#: The backends that spend money, under a cap.
PAID = ("braket", "ionq")


def make_backend(request: Request) -> Backend:
    """The backend that was asked for. Creating a backend submits no task."""
    settings = dict(request.backend)
    name = settings.pop("name", "simulator")
    noise_model = settings.pop("noise_model", None)
    if noise_model is not None and name != "simulator":
        raise UsageError(
            f"--backend.noise_model is for the simulator, but the backend is {name}. Leave out "
            "one of the two; an emulator has the noise of its --backend.device."
        )
    if name in ("braket", "emulator") and not settings.setdefault("device", hybrid_job.device()):
        raise UsageError(
            f"--backend.name {name} needs --backend.device, such as Garnet. "
            "qtorch devices lists the devices and their prices."
        )
    if name in ("emulator", "ionq-emulator"):
        # Braket's own options are ignored, so a command can be tried by changing only the name.
        local = {k: v for k, v in settings.items() if k not in ("journal", "resume", "s3_folder")}
        emulator = qtorch.backends.Emulator if name == "emulator" else qtorch.backends.IonQEmulator
        return emulator(**local)
    if name in PAID:
        if "max_cost" not in settings and not request.estimate_only:
            raise UsageError(
                f"--backend.name {name} spends money, so it needs --backend.max_cost, in US "
                "dollars. --estimate_only prints the cost and submits nothing."
            )
        paid = qtorch.backends.Braket if name == "braket" else qtorch.backends.IonQ
        return paid(settings.pop("max_cost", 0.0), **settings)
    if name != "simulator":
        import pennylane as qml

        from qtorch.backends.devices import LOCAL

        if name in qml.plugin_devices and name not in LOCAL:
            raise UsageError(
                f"--backend.name {name} is not known to be a local simulator, and no cap could "
                "hold what it charges. To run on hardware, use --backend.name braket with "
                "--backend.device and --backend.max_cost; qtorch devices lists the devices."
            )
        installed = [device for device in LOCAL if device in qml.plugin_devices]
        check_choice("--backend.name", name, [*FREE, *PAID, *installed])
    settings.pop("max_cost", None)  # A local simulator is free, so no cap can be exceeded.
    shots = settings.pop("shots", None)
    own = ("gradient", "correct_readout") if name == "simulator" else ()
    simulating = {key: settings.pop(key) for key in own if key in settings}
    if settings or request.estimate_only:
        misplaced = f"--backend.{next(iter(settings))}" if settings else "--estimate_only"
        raise UsageError(
            f"{misplaced} is for --backend.name braket, emulator, ionq or ionq-emulator, but the "
            f"backend is {name}. Choose one of those, or leave it out."
        )
    if name == "simulator":
        return qtorch.backends.Simulator(shots, noise_model=noise_model, **simulating)
    return qtorch.backends.PennyLane(name, shots)


def print_estimate(
    request: Request, backend: Backend, price: Callable[[], tuple[Cost, str]]
) -> None:
    """On a billed backend, print the cost and the description of the work from `price`."""
    if not backend.billed:
        return
    cost, work = price()
    free = "" if request.backend_name in PAID else " The emulator itself is free."
    say(f"Estimated cost on {_device(backend)}: {cost}, for {work}.{free}")
    cap = request.backend.get("max_cost")
    if cap is not None and cost.exceeds(cap):
        price_text, cap_text = exact_dollars(cost.dollars), exact_dollars(cap)
        say(f"{price_text} is more than --backend.max_cost {cap_text}, which will not be passed.")
    if request.estimate_only:
        say("Nothing was submitted.")


@contextmanager
def billed(request: Request, backend: Backend) -> Iterator[None]:
    """Wrap a command's work, and print what was spent on exit, even after an error.

    The block is one `backend.call()`, so rerunning a killed command reuses its paid tasks.
    """
    if not backend.billed:
        yield
        return
    other_processes = Cost()
    try:
        refusal = None
        with backend.call():
            try:
                yield
            except OutOfBudget as error:
                # Leave the call normally, or a later command would reuse its results as its own.
                refusal = error
        if refusal is not None:
            raise refusal
        # Braket's processes share one bill, but each emulator keeps its own.
        if request.backend_name not in PAID and distributed.is_initialized():
            bills = [Cost()] * distributed.get_world_size()
            distributed.all_gather_object(bills, backend.spent)
            other_processes = sum(bills, Cost()) - backend.spent
    finally:
        if request.backend_name in PAID:
            say(f"Spent on {_device(backend)}: {backend.spent}.")
        else:
            total = backend.spent + other_processes
            say(f"Spent nothing. On {_device(backend)} this would have cost {total}.")


def _device(backend: Backend) -> str:
    return getattr(backend, "device", repr(backend))
