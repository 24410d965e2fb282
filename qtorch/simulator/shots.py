"""Shot noise on exact results."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from qtorch._torch import is_exporting
from qtorch.checkpointing import drawn_once
from qtorch.maths.float64 import in_float64
from qtorch.simulator.higher_derivatives import fits_kernel

#: Drawing this many shots one by one takes as long as one draw from a binomial distribution.
_SHOTS_IN_A_BINOMIAL = 24
#: float32 counts no further.
_MOST_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class ShotNoise:
    """Draws what `shots` measurements would give. A draw passes on the exact value's gradient.

    Attributes:
        generator: Without one torch's global one is used, so `torch.manual_seed` fixes the noise.
        gradient: One of `GRADIENTS`. Unless it is "simulated", the engine measures gradients. A
            pickle that has no such field keeps the exact gradients that it was stored with.
        serves_gradient: The shots are drawn for a gradient, so no checkpoint repeats them, and a
            shifted amplitude may have taken the state off its norm.
    """

    shots: int
    generator: torch.Generator | None = None
    gradient: str = "simulated"
    serves_gradient: bool = False

    @property
    def measures_gradients(self) -> bool:
        """Whether a call that is made now must. An exported program cannot."""
        return self.gradient != "simulated" and torch.is_grad_enabled() and not is_exporting()

    def in_gradient(self) -> "ShotNoise":
        """These shots, for the circuits of a gradient."""
        return replace(self, serves_gradient=True)

    def signs(self, *shape: int) -> Tensor:
        """Random signs, in float64 on the CPU."""
        return 2 * torch.randint(2, shape, generator=self.generator, device="cpu").double() - 1

    def probability(self, exact: Tensor) -> Tensor:
        """The observed frequency of events that have these probabilities, each on its own."""
        shots = torch.full_like(in_float64(exact.detach()), self.shots)
        return self._observed(self._binomial(shots, exact.detach()), exact)

    def expectation(self, exact: Tensor) -> Tensor:
        """The observed mean of ±1 observables that have these expectations, each on its own."""
        return 2 * self.probability((1 + exact) / 2) - 1

    def distribution(self, exact: Tensor) -> Tensor:
        """The observed frequencies of exclusive outcomes, 2^n of them on the last dimension."""
        binomials = exact.shape[-1] - 1
        is_sparse = self.shots <= min(_SHOTS_IN_A_BINOMIAL * binomials, _MOST_IN_FLOAT32)
        draw = self._shot_by_shot if fits_kernel([exact]) and is_sparse else self._qubit_by_qubit
        counts = draw(exact.detach())
        if self.serves_gradient:
            counts = counts * exact.detach().sum(-1, keepdim=True).to(counts.device)
        return self._observed(counts, exact)

    def _shot_by_shot(self, exact: Tensor) -> Tensor:
        # Imported here, so that a model on a GPU never waits for numba.
        from qtorch.simulator.shot_sweep import shot_sweep
        from qtorch.simulator.simd.jit import compiled

        exact, outcomes = exact.contiguous(), exact.shape[-1]
        counts = torch.zeros_like(exact)
        seed = torch.randint(2**62, (), generator=self._next_generator(), device="cpu")
        addresses = map(Tensor.data_ptr, (exact, counts))
        sizes = exact.numel() // outcomes, outcomes, self.shots
        compiled(shot_sweep, exact.dtype)(0.0, *addresses, *sizes, int(seed))
        return counts

    def _qubit_by_qubit(self, exact: Tensor) -> Tensor:
        """Splitting the shots one qubit at a time costs the same for any number of shots."""
        marginals = [in_float64(exact)]
        while marginals[0].shape[-1] > 1:
            marginals.insert(0, marginals[0][..., ::2] + marginals[0][..., 1::2])
        counts = torch.full_like(marginals[0], self.shots)
        for level in range(1, len(marginals)):
            total = marginals[level - 1].clamp_min(torch.finfo(torch.float64).tiny)
            zeros = self._binomial(counts, marginals[level][..., ::2] / total)
            counts = torch.stack([zeros, counts - zeros], -1).flatten(-2)
        return counts

    def _binomial(self, trials: Tensor, probability: Tensor) -> Tensor:
        device = self.generator.device if self.generator else trials.device
        clamped = probability.nan_to_num().clamp(0, 1).to(device).double()
        if self.generator is None:
            return torch.binomial(trials, clamped)
        return torch.binomial(trials.to(device), clamped, self._next_generator()).to(trials.device)

    def _next_generator(self) -> torch.Generator | None:
        """A checkpoint's second pass must draw the same shots, without advancing a generator."""
        if self.generator is None or self.serves_gradient:
            return self.generator
        state = self.generator.get_state()
        first_state = drawn_once(lambda: state)
        return self.generator if first_state is state else torch.Generator().set_state(first_state)

    def _observed(self, counts: Tensor, exact: Tensor) -> Tensor:
        return (counts / self.shots).to(exact.dtype).to(exact.device) + (exact - exact.detach())
