"""Sample points that determine a QSP circuit's outputs: polynomials in its inputs' cosines."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qtorch.maths.chebyshev import fit_matrix, node_angles
from qtorch.maths.kan import to_slots
from qtorch.maths.mixing import hadamard


def _interpolation_weights(theta: Tensor, count: int) -> Tensor:
    """The weight of each sample point's value at each angle, on a new last dimension."""
    waves = torch.cos(theta.unsqueeze(-1) * torch.arange(count, device=theta.device))
    return waves @ fit_matrix(count, theta.dtype, theta.device).t()


@dataclass(frozen=True)
class Grid:
    """For any polynomial of degree below `count` in each input: a full grid of sample points."""

    num_inputs: int
    count: int

    @property
    def size(self) -> int:
        return int(self.count**self.num_inputs)

    def nodes(self) -> Tensor:
        axes = [node_angles(self.count)] * self.num_inputs
        return torch.cartesian_prod(*axes).view(-1, self.num_inputs)

    def evaluate(self, values: Tensor, inputs: Tensor) -> Tensor:
        first, *others = _interpolation_weights(inputs, self.count).unbind(2)
        result = torch.einsum("rck,knco->rnco", first, values.unflatten(0, (self.count, -1)))
        for weights in others:
            result = torch.einsum("rck,rknco->rnco", weights, result.unflatten(1, (self.count, -1)))
        return result.squeeze(1)


@dataclass(frozen=True)
class Cross:
    """For a sum of polynomials of one input each: one centre, and each input moved on its own."""

    num_inputs: int
    count: int

    @property
    def size(self) -> int:
        return 1 + self.num_inputs * (self.count - 1)

    def nodes(self) -> Tensor:
        angles = node_angles(self.count)
        offsets = torch.kron(torch.eye(self.num_inputs).to(angles), (angles - angles[0])[1:, None])
        return angles[0] + torch.nn.functional.pad(offsets, (0, 0, 1, 0))

    def evaluate(self, values: Tensor, inputs: Tensor) -> Tensor:
        weights = _interpolation_weights(inputs, self.count)[..., 1:].flatten(2)
        return values[0] + torch.einsum("rcn,nco->rco", weights, values[1:] - values[0])


@dataclass(frozen=True)
class Diagonal:
    """For all N outputs of Eq. 6, which give back every slot's value: all inputs move together."""

    num_inputs: int
    count: int

    @property
    def size(self) -> int:
        return self.count

    def nodes(self) -> Tensor:
        return node_angles(self.count)[:, None].repeat(1, self.num_inputs)

    def evaluate(self, values: Tensor, inputs: Tensor) -> Tensor:
        slots = values.shape[-1]
        weights = _interpolation_weights(to_slots(inputs, slots, 2), self.count)
        return hadamard(torch.einsum("rcik,kci->rci", weights, slots * hadamard(values)))
