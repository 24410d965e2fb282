"""The rules that choose a network's form and size."""

import math
from dataclasses import fields

from torch import Tensor

from qtorch.training.errors import UsageError
from qtorch.training.model_options import ModelOptions

_OWN_OPTIONS = {
    "qsp-kan": ("widths", "degree", "mixing", "coherent", "solver"),
    "fourier-qnn": ("encoding", "repeats", "layout", "depth", "groups", "trainable_scales", "bare"),
}
_WIDTH = 64
#: The range of the curves' degree, and the total of coefficients above which the degree falls.
_CURVE_DEGREES, _CURVE_TERMS = (3, 10), 1000
#: The number of views is reduced to keep the projection within this many weights.
_PROJECTION_WEIGHTS = 1 << 20
#: The simulator is fastest up to this many qubits a circuit.
_CHEAP_QUBITS = 4
#: Few views, because hardware runs a Fourier core anew for each of them.
_FOURIER_ANGLES, _FOURIER_VIEWS = 16, 4


def choose_network(
    options: ModelOptions, x: Tensor, outputs: int, classifies: bool
) -> dict[str, object]:
    """The plain description that `build_network` takes."""
    _refuse_foreign_options(options)
    choose = _kan if options.architecture == "qsp-kan" else _fourier
    spec = {"architecture": options.architecture} | choose(options, x, outputs)
    if spec["form"] == "wide":
        return spec | {"dropout": options.dropout or 0.0, "classifies": classifies}
    if options.dropout:
        raise UsageError(
            f"`dropout={options.dropout}` applies only to the networks that are sized for "
            "you. Leave it out, and regularise this one with `weight_decay`."
        )
    if options.views:
        raise UsageError(
            f"`views={options.views}` applies only to the networks that are sized for you, "
            "which project the columns. Leave it out."
        )
    return spec


def _refuse_foreign_options(options: ModelOptions) -> None:
    given = {f.name for f in fields(options) if getattr(options, f.name) != f.default}
    for architecture, names in _OWN_OPTIONS.items():
        foreign = [name for name in names if name in given]
        if foreign and architecture != options.architecture:
            raise UsageError(
                f"`model.{foreign[0]}` is an option of {architecture}, but the architecture is "
                f"{options.architecture}. Leave it out, or pass "
                f"`architecture={architecture}`."
            )


def _kan(options: ModelOptions, x: Tensor, outputs: int) -> dict[str, object]:
    rows, features = x.shape
    widths = options.widths and list(options.widths)
    if widths is not None and (len(widths) < 2 or (widths[0], widths[-1]) != (features, outputs)):
        raise UsageError(
            f"`widths={widths}` must start with {features}, the number of encoded features, "
            f"and end with {outputs}, the number of outputs (one for each target or class). "
            f'Pass, for example, `widths="[{features},8,{outputs}]"`.'
        )
    precise = options.solver == "lm"
    mixing = options.mixing or ("edge" if precise else "hadamard")
    if precise or widths or options.coherent or mixing == "edge":
        hidden = [4 if options.coherent else 16]
        if precise:
            hidden = [3 if features <= 3 else 4, 2]
        return {
            "form": "bare" if precise else "plain",
            "widths": widths or [features, *hidden, outputs],
            "degree": options.degree or 5,
            "mixing": mixing,
            "coherent": options.coherent,
        }
    low, high = x.aminmax(dim=0)
    # Any function of a column with two values is a straight line, which needs no curve.
    curved = ((x > low) & (x < high)).any(0).nonzero().flatten().tolist()
    least, most = _CURVE_DEGREES
    curve_degree = min(max(_CURVE_TERMS // max(len(curved), 1), least), most)
    # The more steps a table gets, the more the views learn, and the fewer of them it needs.
    views = 32 if rows < 1500 else 16 if rows < 30_000 else 8
    return {
        "form": "wide",
        "features": features,
        "outputs": outputs,
        "curved": curved,
        "curve_degree": options.degree or curve_degree,
        "hidden": [_WIDTH, _WIDTH],
        "views": options.views or max(2, min(views, _PROJECTION_WEIGHTS // (features * _WIDTH))),
        "degree": options.degree or 4,
        "mixing": mixing,
    }


def _fourier(options: ModelOptions, x: Tensor, outputs: int) -> dict[str, object]:
    features = x.shape[1]
    encoding = options.encoding or "exponential"
    repeats = options.repeats or (2 if isinstance(encoding, str) else len(encoding))
    layout = options.layout or "parallel"
    spec: dict[str, object] = {
        "features": features,
        "outputs": outputs,
        "encoding": encoding if isinstance(encoding, str) else list(encoding),
        "repeats": repeats,
        "layout": layout,
        "trainable_scales": options.trainable_scales,
    }
    if options.bare:
        return spec | {"form": "bare", "depth": options.depth or 3, "groups": options.groups or 1}
    each = repeats if layout == "parallel" else 1
    angles = max(1, 2 // each)
    if options.groups:
        angles = max(1, min(math.ceil(_FOURIER_ANGLES / options.groups), _CHEAP_QUBITS // each))
    groups = options.groups or _FOURIER_ANGLES // angles
    return spec | {
        "form": "wide",
        "depth": options.depth or 2,
        "groups": groups,
        "views": options.views or _FOURIER_VIEWS,
        "angles": groups * angles,
        "readouts": groups * angles * each,
    }
