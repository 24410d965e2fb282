"""Turning the layers and QNodes of PennyLane and Qiskit that a model holds into qtorch's."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from torch import nn

Model = TypeVar("Model", bound=nn.Module)


class Conversions(NamedTuple):
    """What there is to convert in a model.

    Attributes:
        possible: Each converts one object in place, and returns a function to undo that.
        refusals: Why each of the other objects cannot be converted.
    """

    possible: list[Callable[[], Callable[[], None]]]
    refusals: list[str]

    @classmethod
    def of(cls, model: nn.Module) -> "Conversions":
        """Search a model. A library that has not been imported can have nothing in it."""
        found = cls([], [])
        if "pennylane" in sys.modules:
            from qtorch.layers import qnode, torch_layer
            from qtorch.layers.held_qnodes import held_qnodes
            from qtorch.tracing.pennylane.originals import PennyLaneLayer, PennyLaneQNode

            for layer in torch_layer.pennylane_layers(model):
                found._add(layer, PennyLaneLayer, "qml.qnn.TorchLayer", torch_layer.convert)
            for each in held_qnodes(model):
                if not issubclass(type(each), qnode.QNode):
                    found._add(each, PennyLaneQNode, "qml.QNode", qnode.convert)
        if "qiskit_machine_learning.connectors" in sys.modules:
            from qtorch.layers import torch_connector

            original = torch_connector.QiskitConnector
            for module in torch_connector.qiskit_connectors(model):
                found._add(module, original, "Qiskit's TorchConnector", torch_connector.convert)
        return found

    def _add(
        self, thing: object, original: type, name: str, convert: Callable[..., Callable[[], None]]
    ) -> None:
        if type(thing) is original:
            self.possible.append(partial(convert, thing))
            return
        self.refusals.append(
            f"{type(thing).__name__} is a subclass of {name}, which qtorch cannot convert. Derive "
            f"it from qtorch.{original.__name__}, or convert the layer before parametrizing it."
        )


def accelerate(model: Model) -> Model:
    """Turn each `qml.qnn.TorchLayer`, `qml.QNode` and `TorchConnector` in a model into qtorch's.

    They stay the same objects, with the same parameters and hooks, so an optimiser that was made
    before goes on working. A QNode must be held in an attribute: a global one is left as it is.

    Args:
        model: Any module, or one such layer.

    Returns:
        The model.

    Examples:
        >>> import pennylane as qml, qtorch
        >>> @qml.qnode(qml.device("default.qubit"))
        ... def circuit(inputs, weight):
        ...     qml.RY(weight * inputs[..., 0], 0)
        ...     return qml.expval(qml.Z(0))
        >>> model = nn.Sequential(nn.Linear(3, 1), qml.qnn.TorchLayer(circuit, {"weight": ()}))
        >>> isinstance(accelerate(model)[1], qtorch.TorchLayer)
        True
    """
    conversions = Conversions.of(model)
    for reason in conversions.refusals:
        warnings.warn(f"{reason} It is left as it is.", stacklevel=2)
    for convert in conversions.possible:
        convert()
    if "pennylane" in sys.modules:
        from qtorch.layers.held_qnodes import named_qnodes

        if names := named_qnodes(model)[1]:
            warnings.warn(
                unreached_message(model, names, "stay at PennyLane's speed"), stacklevel=2
            )
    return model


def unreached_message(model: nn.Module, names: list[str], consequence: str) -> str:
    """What to say of the plain QNodes that a model calls without holding them."""
    return (
        f"{type(model).__name__} calls QNodes that it does not hold ({', '.join(names)}), so they "
        f"{consequence}. Make them with qtorch.qnode, or under qtorch.patch()."
    )
