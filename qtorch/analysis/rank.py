"""In how many directions a circuit's weights can move its outputs."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from qtorch.analysis.layer_circuit import LayerCircuit, check_finite

#: Rounding leaves singular values near 1e-15 where the exact ones are 0.
RANK_TOLERANCE = 1e-12
#: A few more rows and directions than weights keep the smallest singular values well above that.
SPARE = 16
#: Random sets of weights. The highest of their ranks is the rank almost everywhere.
DRAWS = 3


@torch.inference_mode(False)
@torch.enable_grad()
def rank_at(
    circuit: LayerCircuit,
    weights: Tensor,
    random: np.random.Generator,
    to_coefficients: Callable[[Tensor], Tensor] | None = None,
) -> int:
    """The rank of the Jacobian of the outputs at the circuit's rows, for one vector of weights.

    Args:
        circuit: The circuit, on its rows.
        weights: Where the Jacobian is taken.
        random: Chooses sums of the outputs, if there are more of those than the rank can be.
        to_coefficients: A linear map of the rows, after which the rank is taken.
    """
    inputs = circuit.call.inputs
    # Each row has its own copy of the weights, so one backward pass gives per-row gradients.
    copies = weights.repeat(len(inputs), 1).requires_grad_()
    outputs = circuit.outputs(inputs, copies)
    if not outputs.requires_grad:
        return 0
    width, most = outputs.shape[1], len(weights) + SPARE
    sums = np.eye(width) if width <= most else random.normal(size=(most, width))
    # The R factor of a QR decomposition has the singular values of all the gradients so far.
    triangle = weights.new_zeros(0, len(weights))
    for factors in torch.from_numpy(sums).to(outputs):
        [slopes] = torch.autograd.grad(
            outputs, copies, factors.expand_as(outputs), retain_graph=True
        )
        if len(triangle) > most:
            triangle = torch.linalg.qr(triangle, mode="r").R
        mapped = to_coefficients(slopes) if to_coefficients else slopes
        triangle = torch.cat([triangle, check_finite(mapped)])
    # Coefficients are bounded, while a Jacobian at rows grows with their number.
    relative = 0.0 if to_coefficients else RANK_TOLERANCE
    return int(torch.linalg.matrix_rank(triangle, atol=RANK_TOLERANCE, rtol=relative))
