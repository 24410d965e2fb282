"""Raising a model's degree while keeping its function."""

from typing import TypeVar

from torch import Tensor, nn

from qtorch.layers.signal_layer import QSPLayer, check_degree

Model = TypeVar("Model", bound=nn.Module)


def raise_degree(model: Model, degree: int) -> Model:
    """Raise every QSP layer in `model` to `degree`, in place, without changing its function.

    Each circuit gains zero angles. Its `angles` are a new parameter, so make any optimiser anew.

    Args:
        model: A QSP layer, a `QSPKAN`, or any module that holds some.
        degree: The new degree, no lower than that of any layer.

    Returns:
        The same model.

    Examples:
        >>> import torch, qtorch
        >>> model, x = qtorch.QSPKAN([2, 3, 1], degree=3), torch.randn(5, 2)
        >>> before = model(x)
        >>> raise_degree(model, 8).degree, torch.allclose(model(x), before, atol=1e-4)
        (8, True)
    """
    degree = check_degree(degree)
    layers = [module for module in model.modules() if isinstance(module, QSPLayer)]
    if not layers:
        raise ValueError(f"This {type(model).__name__} holds no QSP layer, so it has no degree.")
    for layer in layers:
        if layer.degree > degree:
            raise ValueError(
                f"degree={degree} is below the {layer.degree} of a {type(layer).__name__}, and "
                f"lowering it would change the function. Give at least {layer.degree}."
            )
        if (layer.signal, layer.readout) != ("half-angle", "real") and layer.degree < degree:
            raise ValueError(
                "Zero angles keep the function only for signal='half-angle' and readout='real', "
                f"but a {type(layer).__name__} has signal={layer.signal!r} and "
                f"readout={layer.readout!r}. Build it with degree={degree} and train it again."
            )
    # Keyed by the old parameter, so that tied layers stay tied.
    raised: dict[Tensor, nn.Parameter] = {}
    for layer in layers:
        if layer.degree < degree:
            old = layer.angles
            layer.set_degree(degree)
            layer.angles = raised.setdefault(old, layer.angles)
    return model
