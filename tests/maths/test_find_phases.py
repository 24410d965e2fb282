"""find_phases against Eq. 2 multiplied out in NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import chebyshev
from scipy.optimize import minimize_scalar
from scipy.special import erf, jv

from qtorch import find_phases
from qtorch.maths.phases import find_angles

SIGNALS = ["half-angle", "direct"]
ANGLES = np.linspace(0, np.pi, 211)


def error(phases, coefficients, signal):
    """The largest gap between Re P and the polynomial, at x = cos(ANGLES)."""
    turn = ANGLES / 2 if signal == "half-angle" else ANGLES
    a, b = np.cos(turn), 1j * np.sin(turn)
    gates = np.exp(1j * np.moveaxis(phases.numpy(), -1, 0))[..., None]
    left, right = gates[0], 0
    for gate in gates[1:]:
        left, right = (left * a + right * b) * gate, (left * b + right * a) / gate
    expected = coefficients @ np.cos(np.outer(np.arange(coefficients.shape[-1]), ANGLES))
    return np.abs(left.real - expected).max()


def with_peak(coefficients, peak):
    length = 128 * len(coefficients)
    heights = np.abs(np.fft.rfft(coefficients, length).real)
    k, step = np.arange(len(coefficients)), 2 * np.pi / length
    refined = [
        -minimize_scalar(
            lambda s, i=i: -abs(coefficients @ np.cos(k * (i + s) * step)), bounds=(-1, 1)
        ).fun
        for i in np.argsort(heights)[-4:]
    ]
    return coefficients * peak / max(heights.max(), *refined)


def random_polynomial(degree, peak, signal, seed=0):
    coefficients = np.random.default_rng(seed).normal(size=degree + 1)
    if signal == "direct":
        coefficients[1 - degree % 2 :: 2] = 0
    return with_peak(coefficients, peak)


def test_the_reference_notices_a_wrong_phase():
    f = random_polynomial(6, 0.5, "direct")
    phases = find_phases(f, signal="direct")
    phases[2] += 1e-9
    assert error(phases, f, "direct") > 1e-10


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("degree", [0, 1, 2, 3, 20, 101, 999, 1000])
@pytest.mark.parametrize("peak", [0.5, 0.999])
def test_random_polynomials(degree, peak, signal):
    f = random_polynomial(degree, peak, signal)
    phases = find_phases(f, signal=signal)
    assert phases.shape == ((2 * degree + 1,) if signal == "half-angle" else (degree + 1,))
    assert error(phases, f, signal) < 1e-11


@given(st.integers(0, 40), st.floats(0, 1), st.sampled_from(SIGNALS), st.integers(0, 10**6))
def test_any_peak_up_to_one(degree, peak, signal, seed):
    f = random_polynomial(degree, peak, signal, seed)
    assert error(find_phases(f, signal=signal), f, signal) < 1e-11


def hard_polynomials():
    k = np.arange(1001)
    cosine = 2 * jv(k, 850) * np.where(k % 2, 0, (-1.0) ** (k // 2))
    cosine[0] /= 2
    sign = chebyshev.chebinterpolate(lambda x: erf(80 * x), 999) * (k[:-1] % 2)
    yield pytest.param(0.999 * cosine, id="cos(850x)")
    yield pytest.param(with_peak(sign, 0.999), id="sign")
    yield pytest.param(0.999 * (k == 1000), id="0.999 T_1000")
    for degree in (0, 1, 2, 7, 200):
        yield pytest.param(-1.0 * (k[: degree + 1] == degree), id=f"-T_{degree}")
    yield pytest.param(np.array([1.0, 0, 0, 0, 0]), id="one")
    yield pytest.param(chebyshev.poly2cheb([1, *[0] * 19, -2]), id="flat top")


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("f", list(hard_polynomials()))
def test_polynomials_that_keep_near_their_peak(f, signal):
    assert error(find_phases(f, signal=signal), f, signal) < 1e-11


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("degree", [15, 16])
def test_a_batch_of_mixed_difficulty_equals_its_rows(degree, signal):
    peaks = [0, 1, 0.99999, *np.linspace(0.1, 0.999, 57)]
    f = np.array([random_polynomial(degree, p, signal, i) for i, p in enumerate(peaks)])
    f = f.reshape(3, 20, -1)
    phases = find_phases(f, signal=signal)
    assert error(phases, f, signal) < 1e-11
    assert torch.equal(phases, find_phases(f, signal=signal))
    torch.testing.assert_close(
        phases[2, 7], find_phases(f[2, 7], signal=signal), atol=1e-11, rtol=0
    )


def test_angles_drive_the_one_qubit_circuit():
    f = random_polynomial(9, 0.9, "half-angle")
    state = np.array([np.ones_like(ANGLES), 0 * ANGLES], complex)
    for t in find_angles(f).numpy()[::-1]:
        state[1] *= np.exp(1j * ANGLES)
        state = np.array([[np.cos(t / 2), -np.sin(t / 2)], [np.sin(t / 2), np.cos(t / 2)]]) @ state
    measured = 2 * (state[0].conj() * state[1]).real
    np.testing.assert_allclose(measured, chebyshev.chebval(np.cos(ANGLES), f), atol=1e-12)


def test_every_container_gives_float64_and_is_left_alone():
    values = [0.25, -0.125, 0.5]
    expected = find_phases(values)
    tensors = [torch.tensor(values, dtype=d, requires_grad=True) for d in (None, torch.bfloat16)]
    for container in [tuple(values), np.array(values), np.float32(values), *tensors]:
        assert torch.equal(find_phases(container), expected)
        assert [float(v) for v in torch.as_tensor(container).detach()] == values
    assert expected.dtype == torch.float64
    assert error(find_phases([0, 1]), np.array([0, 1]), "half-angle") < 1e-11
    assert find_phases(np.zeros((0, 4))).shape == (0, 7)
    assert find_phases(np.zeros((0, 4)), signal="direct").shape == (0, 4)


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("degree", [0, 5, 30, 1000])
@pytest.mark.parametrize("peak", [1 + 1e-9, 1.001, 1e200])
def test_a_peak_over_one_is_refused_even_between_grid_points(degree, peak, signal):
    with pytest.raises(ValueError, match="exceeds 1"):
        find_phases(random_polynomial(degree, peak, signal), signal=signal)


def test_interpolation_noise_is_no_fault_of_parity():
    f = chebyshev.chebinterpolate(lambda x: 0.9 * np.sin(300 * x), 999)
    assert error(find_phases(f, signal="direct"), f, "direct") < 1e-11


@pytest.mark.parametrize(
    ("f", "signal", "message"),
    [
        ([0.2, 0.3], "direct", "parity.*only odd terms, but coefficient 0 is 0.2"),
        ([0, 0.5, 0], "direct", "parity.*only even terms"),
        ([0.5, 1e-9, 0.1], "direct", "parity"),
        ([[0.1, 0.2], [0.6, 0.6]], "half-angle", r"index \[1\] exceeds 1.* 1\.2 "),
        ([0.1, np.nan], "half-angle", "finite"),
        ([], "half-angle", "shape"),
        (0.5, "half-angle", "shape"),
        ([0.1], "halfangle", "Did you mean 'half-angle'"),
    ],
)
def test_bad_input_is_refused_with_the_reason(f, signal, message):
    with pytest.raises(ValueError, match=message):
        find_phases(f, signal=signal)


def test_complex_coefficients_are_refused():
    with pytest.raises(TypeError, match="real"):
        find_phases(torch.tensor([0.1j, 0.2]))


@pytest.mark.parametrize("signal", SIGNALS)
def test_a_plateau_at_one_is_refused_with_a_cure_that_works(signal):
    f = chebyshev.chebinterpolate(lambda x: erf(8 * x), 121) * (np.arange(122) % 2)
    with pytest.raises(ValueError, match=r"too near to ±1.*Multiply it by 0\.999"):
        find_phases(f, signal=signal)
    assert error(find_phases(0.999 * f, signal=signal), 0.999 * f, signal) < 1e-11
