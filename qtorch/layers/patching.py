"""Making the names of PennyLane and Qiskit give qtorch's classes, for code that is not edited."""

from contextlib import suppress
from types import ModuleType


class patch:
    """Make `qml.QNode`, `qml.qnode`, `qml.qnn.TorchLayer` and `TorchConnector` give qtorch's own.

    It takes effect at once, so call it before the code that imports or uses those names. As a
    `with` block it restores the names at the end, and what was built inside stays fast.

    Examples:
        >>> import pennylane as qml, qtorch
        >>> with patch():
        ...     qml.qnn.TorchLayer is qtorch.TorchLayer
        True
        >>> qml.qnn.TorchLayer is qtorch.TorchLayer
        False
    """

    def __init__(self) -> None:
        replacements = _for_pennylane()
        with suppress(ImportError):  # Qiskit is optional.
            replacements += _for_qiskit()
        self._before = [(module, name, getattr(module, name)) for module, name, _ in replacements]
        for module, name, replacement in replacements:
            setattr(module, name, replacement)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        for module, name, original in self._before:
            setattr(module, name, original)


# The modules that define the classes keep them, since pickles and the libraries' code look there.
def _for_pennylane() -> list[tuple[ModuleType, str, object]]:
    import pennylane as qml

    from qtorch.layers.qnode import QNode, qnode
    from qtorch.layers.torch_layer import TorchLayer

    return [
        *((module, "QNode", QNode) for module in (qml, qml.workflow)),
        *((module, "qnode", qnode) for module in (qml, qml.workflow)),
        (qml.qnn, "TorchLayer", TorchLayer),
    ]


def _for_qiskit() -> list[tuple[ModuleType, str, object]]:
    from qiskit_machine_learning import connectors

    from qtorch.layers.torch_connector import TorchConnector

    return [(connectors, "TorchConnector", TorchConnector)]
