"""The paper's equations multiplied out in NumPy, sharing no code with the package."""

import numpy as np

MIXINGS = ["hadamard", "learned", "edge"]


def unitary(phases, a):
    """Eq. 2 with the signal operator of Eq. 3, for an array of signals: (rows, 2, 2)."""
    root = 1j * np.sqrt(1 - a * a)
    signal = np.moveaxis(np.array([[a, root], [root, a]]), -1, 0)
    product = np.diag(np.exp([1j * phases[0], -1j * phases[0]]))
    for phase in phases[1:]:
        product = product @ signal @ np.diag(np.exp([1j * phase, -1j * phase]))
    return product


def readouts(layer, x):
    """Every circuit's readout, with circuit i on feature i mod the width: (rows, circuits)."""
    x = x.detach().numpy()
    x = np.tanh(x) if layer.squash == "tanh" else np.clip(x, -1, 1)
    a = x if layer.signal == "direct" else np.sqrt((1 + x) / 2)
    columns = []
    for slot, phases in enumerate(layer.qsp_phases.detach().numpy()):
        u = unitary(phases, a[:, slot % a.shape[1]])
        amplitude = u.sum((1, 2)) / 2 if layer.readout == "plus" else u[:, 0, 0]
        columns.append(amplitude.real if layer.readout == "real" else abs(amplitude) ** 2)
    return np.stack(columns, 1)


def kan_layer(layer, x):
    """Eq. 6, then the learned rotations pair by pair; or the mean over each output's edges."""
    values = readouts(layer, x)
    if layer.mixing == "edge":
        return values.reshape(len(x), layer.out_features, layer.in_features).mean(2)
    size = values.shape[1]
    y = values @ [[(-1) ** (i & j).bit_count() / size for j in range(size)] for i in range(size)]
    if layer.mixing_angles is not None:
        for bit, angles in enumerate(layer.mixing_angles.detach().numpy()):
            firsts = [slot for slot in range(size) if not slot >> bit & 1]
            for first, angle in zip(firsts, angles, strict=True):
                pair, cos, sin = [first, first + (1 << bit)], np.cos(angle), np.sin(angle)
                y[:, pair] = y[:, pair] @ [[cos, sin], [-sin, cos]]
    return y[:, : layer.out_features]


def scrambled(layer):
    """The layer in float64, with parameters far from their initial values."""
    layer = layer.double()
    for parameter in layer.parameters():
        parameter.data.uniform_(-2, 2)
    return layer
