"""What a gate does to vectors of floats, whether their lanes are rows or amplitudes.

An amplitude is a vector of real parts and one of imaginary parts. Its `side` is 1 if the gate's
wire is 0 in it, and -1 if that is 1. Callers pass a literal, so that no multiplication is left.
"""

from typing import TypeAlias

from qtorch.simulator.simd.jit import inner
from qtorch.simulator.simd.lanes import LANES, Lanes, Pointer, load, store
from qtorch.simulator.simd.tiles import always_inline

Amplitude: TypeAlias = tuple[Lanes, Lanes]
#: (w, x, y, z), which stands for w - i(xX + yY + zZ).
Quaternion: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]
#: For a small rotation about X, Y and Z.
Slopes: TypeAlias = tuple[Lanes, Lanes, Lanes]


@inner
def load_amplitude(state: Pointer, position: int) -> Amplitude:
    """The real parts at a position, and the imaginary parts that follow them."""
    always_inline()
    return load(state, position), load(state, position + LANES)


@inner
def store_amplitude(state: Pointer, position: int, amplitude: Amplitude) -> None:
    """The reverse of `load_amplitude`."""
    always_inline()
    store(state, position, amplitude[0])
    store(state, position + LANES, amplitude[1])


@inner
def rotated(own: Amplitude, partner: Amplitude, rotation: Quaternion, side: int) -> Amplitude:
    """One amplitude of a pair, after the rotation."""
    always_inline()
    (real, imag), (other_real, other_imag) = own, partner
    w, x, y, z = rotation[0], rotation[1], side * rotation[2], side * rotation[3]
    return (
        w * real + z * imag - y * other_real + x * other_imag,
        w * imag - z * real - y * other_imag - x * other_real,
    )


@inner
def with_slopes(
    slopes: Slopes, costate: Amplitude, own: Amplitude, partner: Amplitude, side: int
) -> Slopes:
    """The slopes, plus one amplitude's term of Im <λ|P|ψ> for P = X, Y and Z."""
    always_inline()
    (real, imag), (other_real, other_imag), (s, t) = own, partner, costate
    return (
        slopes[0] + s * other_imag - t * other_real,
        slopes[1] - side * s * other_real - side * t * other_imag,
        slopes[2] + side * s * imag - side * t * real,
    )


@inner
def in_plane(u: Lanes, v: Lanes, cos: Lanes, up: Lanes, down: Lanes) -> tuple[Lanes, Lanes]:
    """Two floats after a rotation of their plane, for which `up` and `down` are both the sine."""
    always_inline()
    return cos * u + up * v, cos * v - down * u


@inner
def walsh_hadamard(bins: Pointer, bits: int) -> None:
    """From probabilities to the means of all products of Z. The transform is its own transpose."""
    for bit in range(bits):
        half = LANES << bit
        for block in range(0, LANES << bits, 2 * half):
            for low in range(block, block + half, LANES):
                even, odd = load(bins, low), load(bins, low + half)
                store(bins, low, even + odd)
                store(bins, low + half, even - odd)
